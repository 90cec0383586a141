"""The axes before a call's matrices, merged into as few as their strides allow."""

from collections.abc import Mapping
from typing import NamedTuple

from ..operand import Operand


class Axis(NamedTuple):
    """A leading axis, with its stride in each matrix of the call."""

    length: int
    strides: tuple[int, ...]


def with_unit_axis(operand: Operand, axis: int) -> Operand:
    shape, strides = operand.shape, operand.strides
    return operand._replace(shape=(*shape[:axis], 1, *shape[axis:]), strides=(*strides[:axis], 0, *strides[axis:]))


def leading_axes(matrices: Mapping[str, Operand]) -> list[Axis]:
    """The leading axes, merged where all the matrices allow; the longest comes last."""
    shape, out, still = matrices["out"].shape[:-2], [*matrices].index("out"), (0,) * len(matrices)
    if 0 in shape:
        return [Axis(0, still)]
    strides = [
        (0,) * (len(shape) + 2 - len(each.shape))
        + each._replace(shape=each.shape[:-2], strides=each.strides[:-2]).used_strides()
        for each in matrices.values()
    ]
    axes = [Axis(length, tuple(steps)) for length, *steps in zip(shape, *strides, strict=True) if length > 1]
    merged: list[Axis] = []
    for axis in sorted(axes, key=lambda axis: abs(axis.strides[out])):
        if merged and axis.strides == tuple(merged[-1].length * stride for stride in merged[-1].strides):
            merged[-1] = Axis(merged[-1].length * axis.length, merged[-1].strides)
        else:
            merged.append(axis)
    return sorted(merged) or [Axis(1, still)]
