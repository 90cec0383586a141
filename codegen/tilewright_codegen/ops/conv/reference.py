"""Convolution and its gradients in float64, from their definitions."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from tilewright import ConvProblem

from ..definition import Accumulated, Array, Definition, Picks, Tensor


def _accumulated(problem: ConvProblem, tensors: Mapping[str, Tensor], picks: Picks) -> Accumulated:
    product, magnitude = _convolution(problem, tensors, picks)
    if not problem.bias:
        return Accumulated([product], magnitude)
    group, _, channel, *_ = np.ix_(*picks)
    return Accumulated([product, tensors["bias"].take(group * (problem.k // problem.groups) + channel)], magnitude)


def _convolution(problem: ConvProblem, tensors: Mapping[str, Tensor], picks: Picks) -> tuple[Array, Array]:
    """Each direction is a product of windows (group, rows, depth) with a plain tensor (group, depth, columns)."""
    weights = problem.direction == "backward_weight"
    groups, first, second, *places = picks
    outer, columns = (second, first) if weights else (first, second)
    if weights:
        summed = (problem.n, *problem.output)
    else:
        summed = (problem.shapes["w"][2 if problem.direction == "forward" else 1], *problem.filter)
    group, row, *rest = np.ix_(groups, outer, *places, *map(np.arange, summed))
    place, inner, step = rest[: len(places)], rest[len(places)], rest[len(places) + 1 :]
    plain_group, plain_inner, *plain_step, column = np.ix_(groups, *map(np.arange, summed), columns)

    if problem.direction == "forward":
        windows = _padded(tensors["x"], (group, row, inner), _image_places(problem, place, step))
        plain = tensors["w"].take(plain_group, column, plain_inner, *plain_step)
    elif weights:
        windows = _padded(tensors["x"], (group, inner, row), _image_places(problem, step, place))
        plain = tensors["dy"].take(plain_group, plain_inner, column, *plain_step)
    else:
        windows = _padded(tensors[problem.inputs[0]], (group, row, inner), _output_places(problem, place, step))
        plain = tensors["w"].take(plain_group, plain_inner, column, *plain_step)

    row_shape = (len(outer), *map(len, places))
    left = windows.reshape(len(groups), math.prod(row_shape), problem.sum_length)
    right = plain.reshape(len(groups), problem.sum_length, len(columns))

    def in_output_order(product: Array) -> Array:
        return np.moveaxis(product.reshape(len(groups), *row_shape, len(columns)), -1, 1 if weights else 2)

    return in_output_order(left @ right), in_output_order(abs(left) @ abs(right))


def _image_places(problem: ConvProblem, outputs: Sequence[Array], taps: Sequence[Array]) -> list[Array]:
    axes = zip(outputs, taps, problem.stride, problem.dilation, problem.pad, strict=True)
    return [output * stride + tap * dilation - pad for output, tap, stride, dilation, pad in axes]


def _output_places(problem: ConvProblem, pixels: Sequence[Array], taps: Sequence[Array]) -> list[Array]:
    """The output that a pixel reaches through a tap, or -1 where that falls between two outputs."""
    axes = zip(pixels, taps, problem.stride, problem.dilation, problem.pad, strict=True)
    steps = [np.divmod(pixel + pad - tap * dilation, stride) for pixel, tap, stride, dilation, pad in axes]
    return [np.where(remainder == 0, output, -1) for output, remainder in steps]


def _padded(tensor: Tensor, leading: Sequence[Array], places: Sequence[Array]) -> Array:
    """The tensor's elements, with zeros at places outside it."""
    if 0 in tensor.operand.shape:
        return np.zeros(np.broadcast_shapes(*(index.shape for index in (*leading, *places))))
    clipped = [place.clip(0, extent - 1) for place, extent in zip(places, tensor.operand.shape[3:], strict=True)]
    inside = np.logical_and.reduce(np.broadcast_arrays(*map(np.equal, places, clipped)))
    return np.where(inside, tensor.take(*leading, *clipped), 0.0)


DEFINITION = Definition(
    accumulated=_accumulated,
    column_axis=lambda problem: 1 if problem.direction == "backward_weight" else 2,
    nonfinite_inputs=lambda problem: problem.inputs[:1],  # an infinite weight times the padding may be NaN, or not
    affordable_flops=4 * 10**8,
)
