"""The description of one convolution, in any of its three directions."""

import math
import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, ClassVar

from ...caching import cached_property
from ...checks import one_of, whole_number
from ...dtypes import IEEE, ITEMSIZE, type_pair
from ...epilogue import FormulaOperand
from ...errors import ArgumentError
from ...operand import FULL_ALIGNMENT, MOST_ELEMENTS, Operand, dense_strides
from ..buffers import Buffer
from ..problem import DERIVED, Fields, Problem, alignment, problem_record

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
_SIZE_FIELDS = (
    *("g", "n", "c", "k", "rank", "transposed_epilogue"),
    *(
        f"{key}_{axis}"
        for key in ("image", "filter", "output", "stride", "dilation", "pad", "pad_end")
        for axis in "dhw"
    ),
)
#: A direction has two of the three inputs, and its output has the axes of the third.
_BUFFERS = (
    *(Buffer(name, "dtype", (*_AXES[name[-1]], *"dhw"), optional=True) for name in ("x", "w", "dy")),
    Buffer("out", "out_dtype", (), "output"),
    Buffer("bias", "bias_dtype", ("g", "k"), "vector", optional=True),
)


def conv_layout(text: object) -> str:
    """The canonical name of a convolution layout of any rank."""
    if type(text) is str and text in CONV_LAYOUTS:
        return text
    for name, spellings in _LAYOUT_SPELLINGS.items():
        if re.fullmatch(spellings, str(text).lower()):
            return name
    raise ArgumentError(f"layout must be one of {', '.join(CONV_LAYOUTS)}, not {text!r:.60}")


@cache
def axis_order(layout: str, tensor: str, rank: int) -> tuple[int, ...]:
    """The axes (group, outer, channel, *spatial) of a dense tensor, from the outermost in memory."""
    spatial = range(3, 3 + rank)
    if tensor == "w":
        return (0, 1, 2, *spatial) if layout == "nchw" else (0, 1, *spatial, 2)
    return {"nchw": (1, 0, 2, *spatial), "nhwc": (1, *spatial, 0, 2), "gnhwc": (0, 1, *spatial, 2)}[layout]


@cache
def _stride_names(name: str, tensor: str) -> list[str]:
    return [f"{name}_stride_{axis}" for axis in _AXES[tensor] + "dhw"]


@cache
def _field_names(*tensors: str) -> list[str]:
    return [*_SIZE_FIELDS, *(name for each in tensors for name in (*_stride_names(each, each), f"{each}_align"))]


def per_axis(name: str, value: Any, rank: int, least: int) -> tuple[int, ...]:
    if type(value) is int and least <= value <= MOST_ELEMENTS:
        return (value,) * rank
    if not isinstance(value, (tuple, list)):
        return (whole_number(name, value, least),) * rank
    if len(value) not in (1, rank):
        raise ArgumentError(f"{name} has {len(value)} values for an image of {rank} axes")
    return tuple([whole_number(name, each, least) for each in value]) * (rank // len(value))


def _output_size(size: int, begin: int, end: int, taps: int, dilation: int, stride: int) -> int:
    return (begin + size + end - (taps - 1) * dilation - 1) // stride + 1


@problem_record
class ConvProblem(Problem):
    """A grouped convolution of the image x with the filter w into y. Sizes always describe the forward problem.

    `c` and `k` count channels over all groups. Strides, in elements, are dense for the layout unless given; their
    axes are x (G, N, C/G, *image), w (G, K/G, C/G, *filter) and y (G, N, K/G, *output).
    """

    op: ClassVar[str] = "conv"
    buffers: ClassVar[tuple[Buffer, ...]] = _BUFFERS
    operand_axes: ClassVar[Mapping[str, tuple[int, ...]]] = {"scalar": (), "column": (0, 2)}
    #: For each of `shapes`, the key of its strides.
    stride_keys: ClassVar[Mapping[str, str]] = {"x": "x_strides", "w": "w_strides", "y": "y_strides"}
    alpha: ClassVar[float] = 1.0  # type: ignore[misc]
    beta: ClassVar[float] = 0.0  # type: ignore[misc]

    n: int
    c: int
    k: int
    image: tuple[int, ...]
    filter: tuple[int, ...]
    stride: tuple[int, ...] = (1,)
    pad: tuple[int, ...] = (0,)
    pad_end: tuple[int, ...] = DERIVED
    dilation: tuple[int, ...] = (1,)
    groups: int = 1
    direction: str = "forward"
    dtype: str = "f32"
    out_dtype: str = DERIVED
    precision: str = IEEE
    layout: str = "nchw"
    x_strides: tuple[int, ...] = DERIVED
    w_strides: tuple[int, ...] = DERIVED
    y_strides: tuple[int, ...] = DERIVED
    align: int = FULL_ALIGNMENT
    bias: bool = False
    bias_dtype: str = DERIVED
    activation: str = "none"
    epilogue: str = ""
    formula_operands: tuple[FormulaOperand, ...] = ()

    def __post_init__(self) -> None:
        values = vars(self)
        self._settle_sizes()
        values["direction"] = one_of("direction", self.direction, DIRECTIONS)
        values["dtype"], values["out_dtype"] = type_pair(self.dtype, self.out_dtype)
        values["layout"] = conv_layout(self.layout)
        strided = []
        shapes, layout, rank = self.shapes, self.layout, len(self.image)
        for tensor, shape in shapes.items():
            key, dense = self.stride_keys[tensor], dense_strides(shape, axis_order(layout, tensor, rank))
            given = dense if values[key] is None or 0 in shape else values[key]
            if given is dense and max(dense) <= MOST_ELEMENTS:
                values[key] = dense
                continue
            if not isinstance(given, tuple | list) or len(given) != len(shape):
                raise ArgumentError(f"{key} needs {len(shape)} values: for the group, then for each axis of {key[0]}")
            strided.append(tensor)
            steps = zip(shape, given, dense, strict=True)
            values[key] = tuple(whole_number(key, step) if extent > 1 else usual for extent, step, usual in steps)
        values["align"] = alignment("align", self.align, self.dtype)
        self._settle_precision()
        self._settle_epilogue(takes_activation=self.takes_bias)
        if not self.takes_bias and (self.bias or self.activation != "none"):
            raise ArgumentError(f"bias and activation belong to the forward direction, not to {self.direction}")
        if self.epilogue and self.direction == "backward_weight":
            raise ArgumentError(
                "an epilogue belongs to the forward and backward_data directions, not to backward_weight"
            )
        if self.epilogue and self.formula and self.formula.is_gated:
            raise ArgumentError("a convolution takes no gate: its formula uses acc")
        # A dense array spans no more elements than it has.
        if strided or self.epilogue or max(map(math.prod, shapes.values())) > MOST_ELEMENTS:
            self._settle_operands()
        if self.result in strided and self.operands["out"].overlaps_itself():
            raise ArgumentError("out shares bytes with itself")

    def _settle_sizes(self) -> None:
        values = vars(self)
        for size, least in (("n", 0), ("c", 0), ("k", 0), ("groups", 1)):
            values[size] = whole_number(size, values[size], least)
        rank = len(self.image) if isinstance(self.image, (tuple, list)) else 1
        if not 1 <= rank <= 3:
            raise ArgumentError(f"an image has 1 to 3 axes, not {rank}")
        if self.pad_end is None:
            values["pad_end"] = self.pad
        for key, least in (("image", 0), ("filter", 1), ("stride", 1), ("pad", 0), ("pad_end", 0), ("dilation", 1)):
            values[key] = per_axis(key, values[key], rank, least)
        if self.c % self.groups or self.k % self.groups:
            raise ArgumentError(f"groups={self.groups} must divide the channels, c={self.c} and k={self.k}")
        self._settle_output()

    def _settle_output(self) -> None:
        for axis, size in enumerate(self.output):
            if size < 1:
                padded = self.pad[axis] + self.image[axis] + self.pad_end[axis]
                raise ArgumentError(
                    f"the filter is larger than the padded image along axis {axis}: {self.filter[axis]} at dilation "
                    f"{self.dilation[axis]} spans {self.reaches[axis]}, and an image of {self.image[axis]} is padded "
                    f"to {padded}"
                )

    def _dense_strides(self, tensor: str) -> tuple[int, ...]:
        return dense_strides(self.shapes[tensor], axis_order(self.layout, tensor, len(self.image)))

    @property
    def reaches(self) -> list[int]:
        """How many pixels the filter spans along each axis."""
        return [(taps - 1) * dilation + 1 for taps, dilation in zip(self.filter, self.dilation, strict=True)]

    @cached_property
    def output(self) -> tuple[int, ...]:
        """The spatial sizes of y."""
        return tuple(map(_output_size, self.image, self.pad, self.pad_end, self.filter, self.dilation, self.stride))

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        g, c, k = self.groups, self.c // self.groups, self.k // self.groups
        return {"x": (g, self.n, c, *self.image), "w": (g, k, c, *self.filter), "y": (g, self.n, k, *self.output)}

    @property
    def tensor_buffers(self) -> Mapping[str, str]:
        """For each of `shapes`, the buffer that holds it. The output is the last."""
        return BUFFERS[self.direction]

    @property
    def takes_bias(self) -> bool:
        """And with that an activation."""
        return self.direction == "forward"

    @property
    def inputs(self) -> tuple[str, str]:
        first, second, _ = self.tensor_buffers.values()
        return first, second

    @property
    def result(self) -> str:
        """Which of x, w and y the direction computes."""
        return [*BUFFERS[self.direction]][2]

    def _own_operands(self) -> dict[str, Operand]:
        """Each has the group as its first axis."""
        found = {}
        for tensor, name in self.tensor_buffers.items():
            dtype = self.out_dtype if name == "out" else self.dtype
            strides = getattr(self, self.stride_keys[tensor])
            found[name] = Operand(self.shapes[tensor], strides, dtype, max(self.align, ITEMSIZE[dtype]))
        if self.bias:
            found["bias"] = Operand((self.k,), (1,), self.bias_dtype, ITEMSIZE[self.bias_dtype])
        return found

    @property
    def sum_length(self) -> int:
        _, pixels, filters, window = self.gemm_sizes
        return {"y": window, "x": filters * math.prod(self.filter), "w": pixels}[self.result]

    @property
    def neighbourhood(self) -> tuple[Any, ...]:
        return self.layout, self.filter, self.stride, self.dilation

    @property
    def gemm_sizes(self) -> tuple[int, int, int, int]:
        """Batch, m, n and k of the forward problem as an implicit GEMM."""
        groups, filters, *window = self.shapes["w"]
        return groups, self.n * math.prod(self.shapes["y"][3:]), filters, math.prod(window)

    def _own_fields(self) -> Fields:
        """Always three axes d, h and w, with `c` and `k` counted in one group."""
        x, y, rank = self.shapes["x"], self.shapes["y"], len(self.image)
        ones, zeros = (1,) * (3 - rank), (0,) * (3 - rank)
        values = [*x[:3], y[2], rank, 0, *ones, *x[3:], *ones, *self.filter, *ones, *y[3:]]
        values += *ones, *self.stride, *ones, *self.dilation, *zeros, *self.pad, *zeros, *self.pad_end
        buffers, operands = self.tensor_buffers, self.operands
        for name in buffers.values():
            strides = (operand := operands[name]).used_strides()
            values += *strides[:3], *zeros, *strides[3:], operand.align
        return dict(zip(_field_names(*buffers), values, strict=True))

    def _stride_fields(self, name: str, strides: Sequence[int]) -> Fields:
        padded = (*strides[:3], *[0] * (3 - len(self.image)), *strides[3:])
        return dict(zip(_stride_names(name, self.result), padded, strict=True))

    def _dense_operand(self, kind: str) -> tuple[int, ...]:
        if kind == "full":
            return self._dense_strides(self.result)
        return self.shapes[self.result][2], 0, 1, *[0] * len(self.image)

    def _defaults(self) -> dict[str, Any]:
        rank = len(self.image)
        window = {"stride": (1,) * rank, "pad": (0,) * rank, "pad_end": self.pad, "dilation": (1,) * rank}
        return window | {key: self._dense_strides(tensor) for tensor, key in self.stride_keys.items()}

    def given(self) -> dict[str, Any]:
        values = super().given()
        for key in ("stride", "pad", "pad_end", "dilation", "output_padding"):
            if len(set(values.get(key, ()))) == 1:
                values[key] = values[key][:1]
        return values
