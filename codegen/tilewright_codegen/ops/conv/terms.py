"""A convolution as symbols: always three spatial axes, with a stride for every axis of every tensor."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from tilewright.dtypes import ITEMSIZE
from tilewright.ops.buffers import OPERAND_PREFIX
from tilewright.problems import BUFFERS

from ...contract import Matrix, Request
from ...epilogue import EpilogueTerms, with_formula
from ...recipe import Condition, Pointer, Value, all_of, any_of, field, where

SPATIAL = "dhw"
_AXES = {"x": ("gnc", "image"), "w": ("gkc", "filter"), "y": ("gnk", "output")}


@dataclass(frozen=True, eq=False)
class Extent:
    """An axis of a tensor. The stride counts elements, may be negative, and may be 0 along an axis of one element."""

    size: Value
    stride: Value


@dataclass(frozen=True, eq=False)
class Tensor:
    """x, w or y. `outer` counts the images of x and y, and a group's filters in w; `channel` is within a group.

    Where `padded` holds, zeros follow each contiguous line up to a whole vector.
    """

    name: str
    pointer: Pointer
    dtype: str
    group: Extent
    outer: Extent
    channel: Extent
    spatial: tuple[Extent, ...]
    align: Value
    padded: Condition = False
    limb_bytes: Value = 0  # as in `Matrix`

    @property
    def extents(self) -> tuple[Extent, ...]:
        return self.group, self.outer, self.channel, *self.spatial

    def transposed(self) -> "Tensor":
        return replace(self, outer=self.channel, channel=self.outer)

    def as_matrix(self, rows: Extent, columns: Extent, batch_stride: Value) -> Matrix:
        strides = rows.stride, columns.stride, batch_stride
        sizes = rows.size, columns.size
        return Matrix(self.name, self.pointer, self.dtype, *sizes, *strides, self.align, limb_bytes=self.limb_bytes)

    def is_aligned(self, vector: int, *outer: Extent) -> Condition:
        """Whether its address, and every step along these axes, is a whole number of vectors."""
        return all_of(self.align >= vector * ITEMSIZE[self.dtype], *(each.stride % vector == 0 for each in outer))

    @property
    def elements(self) -> Value:
        return math.prod(extent.size for extent in self.extents)


@dataclass(frozen=True, eq=False)
class ConvTerms:
    """A symbolic convolution. Sizes describe the forward problem, and `c` and `k` count the channels of one group.

    The tensor that the direction computes has the pointer `out`. The epilogue is laid out for a product whose batch is
    the group and whose columns are output channels. A family's own workspace starts at `workspace`.
    """

    direction: str
    g: Value
    n: Value
    c: Value
    k: Value
    image: tuple[Value, ...]
    filter: tuple[Value, ...]
    output: tuple[Value, ...]
    stride: tuple[Value, ...]
    dilation: tuple[Value, ...]
    pad: tuple[Value, ...]
    pad_end: tuple[Value, ...]
    x: Tensor
    w: Tensor
    y: Tensor
    epilogue: EpilogueTerms
    workspace: Pointer
    #: Each operand of the formula, with the axes of the result. Its type is known only at run time.
    operands: tuple[Tensor, ...] = ()

    def with_tensor(self, name: str, tensor: Tensor) -> "ConvTerms":
        changed: dict[str, Any] = {name: tensor}
        return replace(self, **changed)


def result_of(direction: str) -> str:
    """Which of x, w and y a direction computes."""
    return next(tensor for tensor, buffer in BUFFERS[direction].items() if buffer == "out")


def conv_terms(request: Request) -> ConvTerms:
    """The problem as the caller gave it."""
    direction, dtype, out_dtype = request.direction, request.dtype, request.out_dtype
    sizes = {name: field(name) for name in "gnck"}
    keys = ("image", "filter", "output", "stride", "dilation", "pad", "pad_end")
    per_axis = {key: tuple(field(f"{key}_{axis}") for axis in SPATIAL) for key in keys}

    def tensor(name: str, operand: str | None = None) -> Tensor:
        (axes, spatial), buffer, prefix = _AXES[name], operand or BUFFERS[direction][name], operand or name
        lengths = zip(axes + SPATIAL, (*(sizes[axis] for axis in axes), *per_axis[spatial]), strict=True)
        group, outer, channel, *rest = (Extent(size, field(f"{prefix}_stride_{axis}")) for axis, size in lengths)
        element = out_dtype if buffer == "out" else dtype
        return Tensor(buffer, Pointer(buffer), element, group, outer, channel, tuple(rest), field(f"{prefix}_align"))

    epilogue = EpilogueTerms()
    if direction != "backward_weight":  # a transposed convolution runs as backward-data
        epilogue = EpilogueTerms(
            activation=field("activation"),
            bias=Pointer("bias"),
            bias_kind=field("bias_kind"),
            bias_is_input=field("bias_is_input"),
            bias_stride_batch=sizes["k" if direction == "forward" else "c"],
        )
    epilogue = with_formula(epilogue, request.form)
    operands = tuple(tensor(result_of(direction), f"{OPERAND_PREFIX}{at}") for at in range(len(epilogue.operands)))
    by_channel = tuple(
        replace(terms, batch_stride=operand.group.stride, column_stride=operand.channel.stride)
        for terms, operand in zip(epilogue.operands, operands, strict=True)
    )
    values: dict[str, Any] = {**sizes, **per_axis, **{name: tensor(name) for name in _AXES}, "operands": operands}
    return ConvTerms(
        direction, epilogue=replace(epilogue, operands=by_channel), workspace=Pointer("workspace"), **values
    )


def merged(extents: Sequence[Extent]) -> tuple[Extent, Condition]:
    """Axes, the outermost first, as one; and whether their strides allow that."""
    size, stride, steady = extents[-1].size, extents[-1].stride, []
    for extent in reversed(extents[:-1]):
        stride = where(size == 1, extent.stride, stride)
        steady.append(any_of(extent.size == 1, extent.stride == stride * size))
        size = size * extent.size
    return Extent(size, stride), any_of(size == 0, all_of(*steady))
