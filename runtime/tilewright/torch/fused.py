"""The operator that stands in a compiled graph for one call of a library: its tensors, and all else as one text."""

import ast
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from ..arrays.base import ALIGNMENT_MASK
from ..caching import remember
from ..dtypes import ARRAY_NAMES, dtype_name
from ..epilogue import Node, parse_formula
from ..epilogue.in_torch import evaluate
from ..errors import TilewrightWarning
from ..launch.bound import RECORDED_CALLS, Call
from ..library import Library
from ..weights import Weight
from ..weights.storage import ORDER
from .convolutions import Window
from .libraries import library_of, runtime_of
from .operators import NAMESPACE
from .tensors import allocator

CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}

Runner = Callable[[Sequence[Tensor]], Tensor]


class Packing(NamedTuple):
    """All of an imported weight but its arrays, which a graph holds as bytes."""

    storage: tuple[str | int | bool, ...]
    shape: tuple[int, ...]
    #: The ending and the type of each array.
    arrays: tuple[tuple[str, str], ...]
    orders: tuple[str, ...]

    @classmethod
    def of(cls, weight: Weight) -> Self:
        arrays = tuple((ending, str(each.dtype).removeprefix("torch.")) for ending, each in weight.arrays.items())
        return cls(tuple(weight.storage), weight.shape, arrays, tuple(order.hex() for order in weight.orders))

    def weight(self, library: Library, tensors: Iterator[Tensor], shared_order: Tensor | None) -> Weight:
        arrays = {
            ending: shared_order
            if ending == ORDER and shared_order is not None
            else next(tensors).view(vars(torch)[dtype])
            for ending, dtype in self.arrays
        }
        weights = runtime_of(library).weights
        made: Weight = weights.Weight(weights.Storage(*self.storage), self.shape, arrays, self.orders)
        return made


class FusedCall(NamedTuple):
    """A call of `gemm`, `conv`, `conv_transpose` or `experts`, without its tensors.

    They come in the library's own order: x (with an expert layer's ids and weights), matrices, biases, operands.
    """

    method: str
    library: int
    #: None for each that is a dense tensor.
    matrices: tuple[Packing | None, ...] = (None,)
    biases: tuple[str, ...] = ()
    #: The formula's arrays, and its numbers as text, since they need not be finite.
    operands: tuple[str, ...] = ()
    numbers: tuple[tuple[str, str], ...] = ()
    options: tuple[tuple[str, Hashable], ...] = ()
    out_dtype: str | None = None
    channels_last: bool = False

    def __str__(self) -> str:
        return repr(tuple(self._replace(matrices=tuple(each and tuple(each) for each in self.matrices))))  # type: ignore[misc]

    @staticmethod
    @lru_cache(maxsize=1024)
    def parse(text: str) -> "FusedCall":
        call = FusedCall(*ast.literal_eval(text))
        return call._replace(matrices=tuple(each and Packing(*each) for each in call.matrices))

    def arguments(self, library: Library, tensors: Sequence[Tensor]) -> tuple[list[Any], dict[str, Any]]:
        """As the library's method takes them."""
        given = iter(tensors)
        inputs: list[Any] = [next(given) for _ in range(3 if self.method == "experts" else 1)]
        matrices: list[Any] = []
        for packing in self.matrices:
            is_joined = packing and matrices and self.method == "gemm"
            order = matrices[0].arrays.get(ORDER) if is_joined else None
            matrices.append(packing.weight(library, given, order) if packing else next(given))
        inputs += [tuple(matrices)] if self.method == "gemm" and len(matrices) > 1 else matrices
        keywords: dict[str, Any] = {**dict(self.options), **{name: next(given) for name in self.biases}}
        if "epilogue" in keywords:
            numbers = {name: float(value) for name, value in self.numbers}
            keywords["operands"] = dict(zip(self.operands, given, strict=True)) | numbers
        return inputs, keywords

    def allocate(self, tensors: Sequence[Tensor]) -> Tensor:
        x, options = tensors[0], dict(self.options)
        dtype = vars(torch)[ARRAY_NAMES[self.out_dtype]] if self.out_dtype else x.dtype
        shape = x.shape
        if self.method == "gemm":
            widths = (each.shape[-1] if each else tensors[1 + at].shape[-1] for at, each in enumerate(self.matrices))
            shape = *x.shape[:-1], sum(widths) // (2 if "gating" in options else 1)
        elif self.method != "experts":
            window: dict[str, Any] = {"transposed": self.method != "conv", "output_padding": (0,), **options}
            shape = Window(*(window[key] for key in Window._fields)).output_shape(x, tensors[1])
        order = CHANNELS_LAST[len(shape)] if self.channels_last else torch.contiguous_format
        return torch.empty(shape, dtype=dtype, device=x.device, memory_format=order)


def type_name(tensor: Tensor) -> str:
    return dtype_name(tensor.dtype)


def _run(tensors: Sequence[Tensor], text: str) -> Tensor:
    parts: list[Hashable] = [text, tensors[0].get_device()]
    addresses = []
    for tensor in tensors:
        addresses.append(address := tensor.data_ptr())
        parts += tensor.dtype, tensor.shape, tensor.stride(), address & ALIGNMENT_MASK
    key, call = tuple(parts), FusedCall.parse(text)
    library = library_of(call.library)
    known = library.shortcuts.get(key)
    if known is None:
        return _run_checked(call, library, tensors, key)
    allocate, launch = known
    out = allocate()
    launch((out.data_ptr(), *addresses))
    return out


def _run_checked(call: FusedCall, library: Library, tensors: Sequence[Tensor], key: Hashable) -> Tensor:
    """Goes the public way. If that ran on the tensors' own memory, later calls that are alike only launch."""
    out, (inputs, keywords) = call.allocate(tensors), call.arguments(library, [each.detach() for each in tensors])
    calls: list[tuple[Call, tuple[int, ...]]] = []
    token = RECORDED_CALLS.set(calls)
    try:
        getattr(library, call.method)(*inputs, out=out, **keywords)
    except runtime_of(library).UnservedError as error:  # a dynamic size, or an address, that compiling did not see
        if call.method == "experts" or any(call.matrices):
            raise
        warnings.warn(f"a fused call runs on PyTorch, in several steps: {error}", TilewrightWarning, stacklevel=1)
        return out.copy_(_in_steps(*inputs, **keywords))
    finally:
        RECORDED_CALLS.reset(token)
    if len(calls) == 1 and calls[0][1] == tuple(each.data_ptr() for each in (out, *tensors)):
        remember(
            library.shortcuts, key, (allocator(out.shape, out.stride(), out.dtype, out.device), calls[0][0].launch)
        )
    return out


def _in_steps(
    x: Tensor,
    b: Tensor | tuple[Tensor, ...],
    *,
    alpha: float = 1.0,
    bias: Tensor | None = None,
    activation: str | None = None,
    epilogue: str = "acc",
    operands: dict[str, Tensor | float] | None = None,
    gating: str | None = None,
    **window: Any,
) -> Tensor:
    with torch.autocast(x.device.type, enabled=False):
        if window:
            name = "conv_transpose" if "output_padding" in window else "conv"
            acc = vars(torch)[f"{name}{x.dim() - 2}d"](x, b, **window).float()
        else:
            acc = alpha * torch.cat([x @ each for each in (b if isinstance(b, tuple) else (b,))], -1).float()
        if bias is not None:
            acc = acc + bias.reshape(-1, *[1] * (x.dim() - 2 if window else 0))
        number = partial(acc.new_full, ())
        names = {name: each if isinstance(each, Tensor) else number(each) for name, each in (operands or {}).items()}
        tree = parse_formula(epilogue, names).tree
        names["acc"] = acc
        if gating:
            names["gate"], names["up"] = (acc[..., 0::2], acc[..., 1::2]) if gating == "pairs" else acc.chunk(2, -1)
        return evaluate(torch, Node(activation, (tree,)) if activation else tree, names, number)


# `torch.library.custom_op` would wrap each call in several layers of Python.
_registry = torch.library.Library(NAMESPACE, "FRAGMENT")
_registry.define(
    "fused(Tensor[] tensors, str call) -> Tensor", tags=(torch.Tag.needs_exact_strides, torch.Tag.pt2_compliant_tag)
)
_registry.impl("fused", _run, "CompositeExplicitAutograd")
torch.library.register_fake(
    f"{NAMESPACE}::fused", lambda tensors, text: FusedCall.parse(text).allocate(tensors), lib=_registry
)
fused = getattr(torch.ops, NAMESPACE).fused.default
