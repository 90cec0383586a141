"""The custom operators: what each computes, the shape and strides of its result, and its gradients."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format
from torch.utils.flop_counter import register_flop_formula

from . import subnormals
from .convolutions import opposite_window
from .libraries import library_of
from .tensors import PLAIN_TYPES

NAMESPACE = __name__.removesuffix(".torch.operators").replace(".", "_")  # each packed wheel has its own

Gradients = tuple[Tensor | None, ...]

_IMPLEMENTATIONS: dict[Any, Callable[..., Tensor]] = {}


def _operator(
    name: str,
    allocate: Callable[..., Tensor],
    compute: Callable[..., Any],
    gradients: Callable[..., Gradients],
    multiplications: Callable[..., int],
    schema: str,
) -> Any:
    """Every operator takes two tensors first, and a library last. Tracing runs `allocate` alone.

    `multiplications` takes the shapes of those two tensors and of the result.
    """

    def run(*arguments: Any) -> Tensor:
        out, library = allocate(*arguments), library_of(arguments[-1])
        flushed = subnormals.in_backward_pass() and subnormals.flushes(library, out)
        compute(subnormals.ByPyTorch if flushed else library, out, *arguments[:-1])
        return out

    def save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs[:2])
        ctx.settings = [None if isinstance(value, Tensor) else value for value in inputs[2:]]

    def backward(ctx: Any, grad: Tensor) -> Gradients:
        wanted = gradients(ctx.needs_input_grad, grad, *ctx.saved_tensors, *ctx.settings)
        return (*wanted, *[None] * (len(ctx.needs_input_grad) - len(wanted)))

    operator = torch.library.custom_op(
        f"{NAMESPACE}::{name}", run, mutates_args=(), schema=f"({schema}, int library) -> Tensor"
    )
    operator.register_fake(allocate)
    operator.register_autograd(backward, setup_context=save)
    packet = getattr(getattr(torch.ops, NAMESPACE), name)
    register_flop_formula(packet)(lambda first, second, *_, out_shape: 2 * multiplications(first, second, out_shape))
    _IMPLEMENTATIONS[packet.default] = run
    return packet.default


def call(operator: Any, *arguments: Any) -> Tensor:
    """Calls an operator. In plain inference it goes round PyTorch's dispatcher, which costs more than all the rest."""
    if is_recorded() or not all(_is_plain(each) for each in arguments[:3] if isinstance(each, Tensor)):
        return operator(*arguments)
    return _IMPLEMENTATIONS[operator](*arguments)


def is_recorded() -> bool:
    """Whether anything may be watching the operators: a compiler, a tracer, autograd or a transform."""
    return bool(torch.is_grad_enabled() or is_watched())


def is_watched() -> bool:
    """The same, but for autograd."""
    return bool(
        torch.compiler.is_compiling()
        or torch._C._is_tracing()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
    )


def _is_plain(tensor: Tensor) -> bool:
    return type(tensor) in PLAIN_TYPES and not tensor.is_meta


def _rows(tensor: Tensor) -> Tensor:
    if tensor.dim() == 2:
        return tensor
    return tensor.flatten(0, -2) if tensor.dim() > 2 else tensor.unsqueeze(0)


def _linear_gradients(
    needed: Sequence[bool], grad: Tensor, x: Tensor, weight: Tensor, bias: None, library: int
) -> Gradients:
    return (
        linear(grad, weight.mT, None, library) if needed[0] else None,
        matmul(_rows(grad).mT, _rows(x), 1.0, library) if needed[1] else None,
        _rows(grad).sum(0) if needed[2] else None,
    )


linear = _operator(
    "linear",
    lambda x, weight, bias, library: x.new_empty((*x.shape[:-1], weight.shape[0])),
    lambda library, out, x, weight, bias: library.gemm(_rows(x), weight.mT, bias=bias, out=_rows(out)),
    _linear_gradients,
    lambda x, weight, out: math.prod(out) * x[-1],
    "Tensor x, Tensor weight, Tensor? bias",
)


def _matmul_gradients(
    needed: Sequence[bool], grad: Tensor, a: Tensor, b: Tensor, alpha: float, library: int
) -> Gradients:
    return (
        _summed_product(grad, b.mT, a.shape, alpha, library) if needed[0] else None,
        _summed_product(a.mT, grad, b.shape, alpha, library) if needed[1] else None,
    )


def _summed_product(a: Tensor, b: Tensor, shape: Sequence[int], alpha: float, library: int) -> Tensor:
    """`a @ b`, summed to this shape. For one matrix, the batch joins k, so that no batch of products is stored."""
    if len(shape) == 2:
        a, b = a.movedim(-2, 0).flatten(1), _rows(b)
    return matmul(a, b, alpha, library).sum_to_size(shape)


matmul = _operator(
    "matmul",
    lambda a, b, *_: a.new_empty((*torch.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])),
    lambda library, out, a, b, alpha: library.gemm(a, b, out=out, alpha=alpha),
    _matmul_gradients,
    lambda a, b, out: math.prod(out) * a[-1],
    "Tensor a, Tensor b, float alpha",
)

# The three convolutions share these, and each one's gradients are the other two.
_WINDOW = "int[] stride, int[] pad, int[] pad_end, int[] dilation, int groups"


def _keywords(
    stride: list[int], pad: list[int], pad_end: list[int], dilation: list[int], groups: int
) -> dict[str, Any]:
    padding = tuple(zip(pad, pad_end, strict=True))
    return {"stride": tuple(stride), "padding": padding, "dilation": tuple(dilation), "groups": groups}


def _allocate_like(first: Tensor, second: Tensor, shape: Sequence[int], *_: Any) -> Tensor:
    """Channels are innermost in the result when they are in either operand, as in PyTorch."""
    order = {4: torch.channels_last, 5: torch.channels_last_3d}.get(len(shape), torch.contiguous_format)
    # The first test is implied by the second, and is far quicker.
    if not any(each.stride(1) <= each.stride(-1) and suggest_memory_format(each) == order for each in (first, second)):
        order = torch.contiguous_format
    return torch.empty(shape, dtype=first.dtype, device=first.device, memory_format=order)


def _allocate_output(x: Tensor, weight: Tensor, bias: Tensor | None, *window: Any) -> Tensor:
    axes = zip(x.shape[2:], weight.shape[2:], *window[:4], strict=True)
    image = [
        torch.sym_max(
            (size + pad + pad_end - dilation * (taps - 1) - 1) // stride + 1, 1
        )  # the library names the fault
        for size, taps, stride, pad, pad_end, dilation in axes
    ]
    return _allocate_like(x, weight, (x.shape[0], weight.shape[0], *image))


def _conv_gradients(
    needed: Sequence[bool], grad: Tensor, x: Tensor, weight: Tensor, bias: None, *rest: Any
) -> Gradients:
    return (
        conv_backward_data(grad, weight, x.shape, *rest) if needed[0] else None,
        conv_backward_weight(x, grad, weight.shape, *rest) if needed[1] else None,
        grad.sum([0, *range(2, grad.dim())]) if needed[2] else None,
    )


def _data_gradients(
    needed: Sequence[bool], grad: Tensor, dy: Tensor, weight: Tensor, shape: Any, *rest: Any
) -> Gradients:
    return (
        conv(grad, weight, None, *rest) if needed[0] else None,
        conv_backward_weight(grad, dy, weight.shape, *rest) if needed[1] else None,
    )


def _weight_gradients(needed: Sequence[bool], grad: Tensor, x: Tensor, dy: Tensor, shape: Any, *rest: Any) -> Gradients:
    return (
        conv_backward_data(dy, grad, x.shape, *rest) if needed[0] else None,
        conv(x, grad, None, *rest) if needed[1] else None,
    )


conv = _operator(
    "conv",
    _allocate_output,
    lambda library, out, x, weight, bias, *window: library.conv(x, weight, bias=bias, out=out, **_keywords(*window)),
    _conv_gradients,
    lambda x, weight, y: math.prod(y) * math.prod(weight[1:]),
    f"Tensor x, Tensor weight, Tensor? bias, {_WINDOW}",
)
conv_backward_data = _operator(
    "conv_backward_data",
    _allocate_like,
    lambda library, out, dy, weight, shape, *window: library.conv_backward_data(
        dy, weight, tuple(shape), out=out, **_keywords(*window)
    ),
    _data_gradients,
    lambda dy, weight, dx: math.prod(dy) * math.prod(weight[1:]),
    f"Tensor dy, Tensor weight, SymInt[] shape, {_WINDOW}",
)
conv_backward_weight = _operator(
    "conv_backward_weight",
    _allocate_like,
    lambda library, out, x, dy, shape, *window: library.conv_backward_weight(
        x, dy, tuple(shape), out=out, **_keywords(*window)
    ),
    _weight_gradients,
    lambda x, dy, dw: math.prod(dy) * math.prod(dw[1:]),
    f"Tensor x, Tensor dy, SymInt[] shape, {_WINDOW}",
)


def _allocate_transposed(x: Tensor, weight: Tensor, bias: Tensor | None, more: list[int], *window: Any) -> Tensor:
    axes = zip(x.shape[2:], weight.shape[2:], more, *window[:4], strict=True)
    image = [
        torch.sym_max((size - 1) * stride + dilation * (taps - 1) + 1 - pad - pad_end + extra, 1)
        for size, taps, extra, stride, pad, pad_end, dilation in axes
    ]
    return _allocate_like(x, weight, (x.shape[0], weight.shape[1] * window[4], *image))


def _transposed_gradients(
    needed: Sequence[bool], grad: Tensor, x: Tensor, weight: Tensor, bias: None, more: list[int], *window: Any
) -> Gradients:
    stride, pad, pad_end, *rest = window
    reached, pad, pad_end = opposite_window(grad.shape, stride, pad, pad_end, more)
    part = grad[reached] if reached else grad
    return (
        conv(part, weight, None, stride, pad, pad_end, *rest) if needed[0] else None,
        conv_backward_weight(part, x, weight.shape, stride, pad, pad_end, *rest) if needed[1] else None,
        grad.sum([0, *range(2, grad.dim())]) if needed[2] else None,
    )


conv_transpose = _operator(
    "conv_transpose",
    _allocate_transposed,
    lambda library, out, x, weight, bias, more, *window: library.conv_transpose(
        x, weight, output_padding=tuple(more), bias=bias, out=out, **_keywords(*window)
    ),
    _transposed_gradients,
    lambda x, weight, y: math.prod(x) * math.prod(weight[1:]),
    f"Tensor x, Tensor weight, Tensor? bias, int[] output_padding, {_WINDOW}",
)
