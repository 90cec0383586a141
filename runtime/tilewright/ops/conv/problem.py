"""The description of one convolution, in any of its three directions."""

import dataclasses
import math
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

from ...checks import one_of, whole_number
from ...dtypes import ITEMSIZE, type_pair
from ...errors import ArgumentError
from ...operand import FULL_ALIGNMENT, Operand, dense_strides
from ..problem import ACTIVATIONS, Fields, alignment, bias_kind, bias_type, check_sizes, problem_line

CONV_LAYOUTS = ("nchw", "nhwc", "gnhwc")
#: For each direction, the buffer that holds the image x, the filter w and the feature map y.
BUFFERS = {
    "forward": {"x": "x", "w": "w", "y": "out"},
    "backward_data": {"y": "dy", "w": "w", "x": "out"},
    "backward_weight": {"x": "x", "y": "dy", "w": "out"},
}
DIRECTIONS = tuple(BUFFERS)

_LAYOUT_SPELLINGS = {"nchw": "ng?c(w|hw|dhw)", "nhwc": "n(w|hw|dhw)g?c|channels_last", "gnhwc": "gn(w|hw|dhw)c"}
_AXES = {"x": "gnc", "w": "gkc", "y": "gnk"}
_DENSE: Any = None  # Stands for a default that follows from the other values; always replaced on construction.


def conv_layout(text: object) -> str:
    """The canonical name of a convolution layout of any rank."""
    for name, spellings in _LAYOUT_SPELLINGS.items():
        if re.fullmatch(spellings, str(text).lower()):
            return name
    raise ArgumentError(f"layout must be one of {', '.join(CONV_LAYOUTS)}, not {text!r:.60}")


def axis_order(layout: str, tensor: str, rank: int) -> tuple[int, ...]:
    """The axes (group, outer, channel, *spatial) of a dense tensor, from the outermost in memory."""
    spatial = range(3, 3 + rank)
    if tensor == "w":
        return (0, 1, 2, *spatial) if layout == "nchw" else (0, 1, *spatial, 2)
    return {"nchw": (1, 0, 2, *spatial), "nhwc": (1, *spatial, 0, 2), "gnhwc": (0, 1, *spatial, 2)}[layout]


def per_axis(name: str, value: Any, rank: int, least: int) -> tuple[int, ...]:
    values = tuple(value) if isinstance(value, tuple | list) else (value,)
    if len(values) not in (1, rank):
        raise ArgumentError(f"{name} has {len(values)} values for an image of {rank} axes")
    return tuple(whole_number(name, each, least) for each in values) * (rank // len(values))


@dataclass(frozen=True, kw_only=True)
class ConvProblem:
    """A grouped convolution of the image x with the filter w into y. Sizes always describe the forward problem.

    `c` and `k` count channels over all groups. Strides, in elements, are dense for the layout unless given; their
    axes are x (G, N, C/G, *image), w (G, K/G, C/G, *filter) and y (G, N, K/G, *output).
    """

    op: ClassVar[str] = "conv"
    alpha: ClassVar[float] = 1.0
    beta: ClassVar[float] = 0.0

    n: int
    c: int
    k: int
    image: tuple[int, ...]
    filter: tuple[int, ...]
    stride: tuple[int, ...] = (1,)
    pad: tuple[int, ...] = (0,)
    pad_end: tuple[int, ...] = _DENSE
    dilation: tuple[int, ...] = (1,)
    groups: int = 1
    direction: str = "forward"
    dtype: str = "f32"
    out_dtype: str = _DENSE
    layout: str = "nchw"
    x_strides: tuple[int, ...] = _DENSE
    w_strides: tuple[int, ...] = _DENSE
    y_strides: tuple[int, ...] = _DENSE
    align: int = FULL_ALIGNMENT
    bias: bool = False
    bias_dtype: str = _DENSE
    activation: str = "none"

    def __post_init__(self) -> None:
        values = vars(self)
        self._settle_sizes()
        values["direction"] = one_of("direction", self.direction, DIRECTIONS)
        values["dtype"], values["out_dtype"] = type_pair(self.dtype, self.out_dtype)
        values["layout"] = conv_layout(self.layout)
        for tensor, shape in self.shapes.items():
            key, dense = f"{tensor}_strides", self._dense_strides(tensor)
            given = dense if values[key] is None or 0 in shape else values[key]
            if not isinstance(given, tuple | list) or len(given) != len(shape):
                raise ArgumentError(f"{key} needs {len(shape)} values: for the group, then for each axis of {tensor}")
            steps = zip(shape, given, dense, strict=True)
            values[key] = tuple(whole_number(key, step) if extent > 1 else usual for extent, step, usual in steps)
        values["align"] = alignment("align", self.align, self.dtype)
        values["bias"] = bool(self.bias)
        values["bias_dtype"] = bias_type(self.bias, self.bias_dtype, self.out_dtype)
        values["activation"] = one_of("activation", self.activation, ACTIVATIONS)
        if self.direction != "forward" and (self.bias or self.activation != "none"):
            raise ArgumentError(f"bias and activation belong to the forward direction, not to {self.direction}")
        check_sizes(self.operands)
        if self.operands["out"].overlaps_itself():
            raise ArgumentError("out shares bytes with itself")

    def _settle_sizes(self) -> None:
        values = vars(self)
        for size, least in (("n", 0), ("c", 0), ("k", 0), ("groups", 1)):
            values[size] = whole_number(size, values[size], least)
        rank = len(self.image) if isinstance(self.image, tuple | list) else 1
        if not 1 <= rank <= 3:
            raise ArgumentError(f"an image has 1 to 3 axes, not {rank}")
        if self.pad_end is None:
            values["pad_end"] = self.pad
        for key, least in (("image", 0), ("filter", 1), ("stride", 1), ("pad", 0), ("pad_end", 0), ("dilation", 1)):
            values[key] = per_axis(key, values[key], rank, least)
        if self.c % self.groups or self.k % self.groups:
            raise ArgumentError(f"groups={self.groups} must divide the channels, c={self.c} and k={self.k}")
        for axis, (padded, reach) in enumerate(self._padded_and_reach()):
            if reach > padded:
                raise ArgumentError(
                    f"the filter is larger than the padded image along axis {axis}: {self.filter[axis]} at dilation "
                    f"{self.dilation[axis]} spans {reach}, and an image of {self.image[axis]} is padded to {padded}"
                )

    def _padded_and_reach(self) -> list[tuple[int, int]]:
        axes = zip(self.image, self.pad, self.pad_end, self.filter, self.dilation, strict=True)
        return [(begin + size + end, (taps - 1) * dilation + 1) for size, begin, end, taps, dilation in axes]

    def _dense_strides(self, tensor: str) -> tuple[int, ...]:
        return dense_strides(self.shapes[tensor], axis_order(self.layout, tensor, len(self.image)))

    @cached_property
    def output(self) -> tuple[int, ...]:
        """The spatial sizes of y."""
        axes = zip(self._padded_and_reach(), self.stride, strict=True)
        return tuple((padded - reach) // stride + 1 for (padded, reach), stride in axes)

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        g, c, k = self.groups, self.c // self.groups, self.k // self.groups
        return {"x": (g, self.n, c, *self.image), "w": (g, k, c, *self.filter), "y": (g, self.n, k, *self.output)}

    @property
    def inputs(self) -> tuple[str, str]:
        first, second, _ = BUFFERS[self.direction].values()
        return first, second

    @cached_property
    def operands(self) -> dict[str, Operand]:
        """Each buffer that the problem uses, by name, with the group as its first axis."""
        found = {}
        for tensor, name in BUFFERS[self.direction].items():
            dtype = self.out_dtype if name == "out" else self.dtype
            strides = getattr(self, f"{tensor}_strides")
            found[name] = Operand(self.shapes[tensor], strides, dtype, max(self.align, ITEMSIZE[dtype]))
        if self.bias:
            found["bias"] = Operand((self.k,), (1,), self.bias_dtype, ITEMSIZE[self.bias_dtype])
        return found

    @property
    def flops(self) -> int:
        return 2 * math.prod(self.gemm_sizes)

    @property
    def gemm_sizes(self) -> tuple[int, int, int, int]:
        """Batch, m, n and k of the forward problem as an implicit GEMM."""
        groups, filters, *window = self.shapes["w"]
        return groups, self.n * math.prod(self.output), filters, math.prod(window)

    def fields(self) -> Fields:
        """The numbers that recipes read: always three axes d, h and w, with `c` and `k` counted in one group.

        A tensor's stride along an axis of one element, or in an empty tensor, is 0.
        """
        found: Fields = {
            "g": self.groups,
            "n": self.n,
            "c": self.c // self.groups,
            "k": self.k // self.groups,
            "rank": len(self.image),
            "activation": ACTIVATIONS.index(self.activation),
            "bias_kind": bias_kind(self.bias, self.bias_dtype),
        }
        missing = 3 - len(self.image)
        for key in ("image", "filter", "output", "stride", "dilation", "pad", "pad_end"):
            values = (0 if key.startswith("pad") else 1,) * missing + getattr(self, key)
            found.update(zip((f"{key}_d", f"{key}_h", f"{key}_w"), values, strict=True))
        for tensor, name in BUFFERS[self.direction].items():
            strides = self.operands[name].used_strides()
            for axis, stride in zip(_AXES[tensor] + "dhw", strides[:3] + (0,) * missing + strides[3:], strict=True):
                found[f"{tensor}_stride_{axis}"] = stride
            found[f"{tensor}_align"] = self.operands[name].align
        return found

    def given(self) -> dict[str, Any]:
        """The sizes, type and layout, and each other value that differs from its default."""
        values = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        defaults = {field.name: field.default for field in dataclasses.fields(self)[5:]}
        defaults |= {"out_dtype": type_pair(self.dtype)[1], "bias_dtype": self.out_dtype, "dtype": "", "layout": ""}
        defaults |= {f"{tensor}_strides": self._dense_strides(tensor) for tensor in self.shapes}
        for key in ("stride", "pad", "pad_end", "dilation"):
            if len(set(values[key])) == 1:
                values[key] = values[key][:1]
        defaults["pad_end"] = values["pad"]
        return {key: value for key, value in values.items() if value != defaults.get(key)}

    def replace(self, **changes: Any) -> "ConvProblem":
        """A changed copy. Unlike `dataclasses.replace`, values that stood at their defaults follow the change."""
        return ConvProblem(**(self.given() | changes))

    def __str__(self) -> str:
        return problem_line(self.op, self.given())
