"""Reads a call of a convolution: axis orders, groups and padding."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ...checks import whole_number
from ...errors import ArgumentError
from ...operand import dense_strides
from ...problems import BUFFERS, CONV_LAYOUTS, ConvProblem, Operand, conv_layout
from ..binding import Binding, check_shape, element_types
from .problem import axis_order


def hashable(value: Any) -> Any:
    """Nested sequences of numbers as tuples."""
    if isinstance(value, list | tuple):
        return tuple([hashable(each) for each in value])
    return hashable(value.tolist()) if hasattr(value, "tolist") else value


class ConvOptions(NamedTuple):
    """`layout` names the arrays' axis order. `shape` is the output's in a backward direction, which nothing else gives.

    An output that the call allocates follows `memory_format`, else the inputs.
    """

    direction: str
    stride: Any
    padding: Any
    dilation: Any
    groups: int | None
    layout: str | None
    shape: Any
    activation: str | None
    out_dtype: Any
    memory_format: str | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(BUFFERS[self.direction].values())[:2]

    def bind(self, operands: Sequence[Any]) -> Binding:
        first, second, out, bias, *_ = operands
        dtype, out_dtype = element_types(dict(zip(self.names, (first, second), strict=True)), out, self.out_dtype)
        axes = conv_layout(self.layout or "nchw")
        *given, result = buffers = BUFFERS[self.direction]
        arrays = dict(zip(given, (first, second), strict=True))
        if result != "y":
            if not isinstance(self.shape, tuple):
                raise ArgumentError(f"the shape of {result} must be a sequence of sizes, not {self.shape!r}")
            shape = tuple(whole_number(f"the shape of {result}", size, 0) for size in self.shape)
            arrays[result] = Operand(shape, dense_strides(shape), out_dtype)
        groups = self._groups(axes, first)
        grouped = {tensor: _grouped(buffers[tensor], tensor, each, axes, groups) for tensor, each in arrays.items()}
        if len({len(each.shape) for each in grouped.values()}) > 1:
            raise ArgumentError(
                f"the ranks differ: {', '.join(f'{key} is {each.shape}' for key, each in arrays.items())}"
            )
        (_, n, c, *image), (_, k, filter_c, *taps) = grouped["x"].shape, grouped["w"].shape
        if c != filter_c:
            raise ArgumentError(f"x has {c * groups} channels, but w takes {filter_c} in each of {groups} groups")

        pad, pad_end = _padding(self.padding)
        problem = ConvProblem(
            n=n, c=c * groups, k=k * groups, image=tuple(image), filter=tuple(taps), stride=self.stride, pad=pad,
            pad_end=pad_end, dilation=self.dilation, groups=groups, direction=self.direction, dtype=dtype,
            out_dtype=out_dtype, layout=axes if axes != "nchw" else self._memory_format(grouped, given),
            bias=bias is not None, bias_dtype=bias and bias.dtype, activation=self.activation or "none",
        )  # fmt: skip
        dense = {tensor: ungrouped(tensor, problem.operands[name], axes) for tensor, name in buffers.items()}
        check_shape("dy", arrays.get("y"), dense["y"].shape)
        check_shape("out", out, dense[result].shape)
        if bias and not (axes == "gnhwc" and bias.shape == (groups, k)):
            check_shape("bias", bias, (problem.k,))
        grouped[result] = _grouped("out", result, out or dense[result], axes, groups)
        strides = {f"{tensor}_strides": each.strides for tensor, each in grouped.items()}
        return Binding(
            problem.replace(**strides, align=min(each.align for each in grouped.values())), out or dense[result]
        )

    def _groups(self, axes: str, first: Operand) -> int:
        groups = 1 if self.groups is None else whole_number("groups", self.groups, 1)
        return first.shape[0] if axes == "gnhwc" and groups == 1 and first.shape else groups

    def _memory_format(self, grouped: dict[str, Operand], given: list[str]) -> str:
        """Channels last if the first input that can tell lies so."""
        if self.memory_format in CONV_LAYOUTS[:2]:
            return self.memory_format
        for tensor in given:
            group, _, channel, *spatial = map(abs, grouped[tensor].used_strides())
            channel = channel or (group if tensor != "w" else 0)
            if channel and any(spatial):
                return "nhwc" if channel < min(filter(None, spatial)) else "nchw"
        return "nchw"


def _padding(padding: Any) -> tuple[Any, Any]:
    if not isinstance(padding, tuple):
        return padding, padding
    pairs = [each if isinstance(each, tuple) else (each, each) for each in padding]
    if not pairs or any(len(pair) != 2 for pair in pairs):
        raise ArgumentError(f"padding is a number, one for each axis, or a (begin, end) pair for each, not {padding}")
    begin, end = zip(*pairs, strict=True)
    return begin, end


def _grouped(name: str, tensor: str, operand: Operand, axes: str, groups: int) -> Operand:
    """An array of the caller's with the axes (group, outer, channel, *spatial)."""
    listed = list(zip(operand.shape, operand.strides, strict=True))
    if not 1 <= len(listed) - (3 if axes == "gnhwc" else 2) <= 3:
        raise ArgumentError(f"{name} has shape {operand.shape}, which is no {axes} array of 1 to 3 spatial axes")
    if axes == "gnhwc":
        group, outer, *spatial, channel = listed
        if group[0] != groups or not groups:
            raise ArgumentError(f"{name} has {group[0]} groups on its first axis, where {groups or 'some'} are needed")
    else:
        outer, channel, *spatial = listed if axes == "nchw" else (listed[0], listed[-1], *listed[1:-1])
        length, stride = outer if tensor == "w" else channel
        if length % groups:
            raise ArgumentError(f"groups={groups} must divide the channels, and {tensor} has {length}")
        group, part = (groups, length // groups * stride), (length // groups, stride)
        outer, channel = (part, channel) if tensor == "w" else (outer, part)
    shape, strides = zip(group, outer, channel, *spatial, strict=True)
    return operand._replace(shape=shape, strides=strides)


def ungrouped(tensor: str, operand: Operand, axes: str) -> Operand:
    """A dense grouped operand with the axes that the caller uses."""
    listed = list(zip(operand.shape, operand.strides, strict=True))
    order = axis_order(axes, tensor, len(listed) - 3)
    if axes != "gnhwc":
        merged = 1 if tensor == "w" else 2
        listed[merged] = listed[0][0] * listed[merged][0], listed[merged][1]
        order = tuple(axis for axis in order if axis)
    shape, strides = zip(*(listed[axis] for axis in order), strict=True)
    return operand._replace(shape=shape, strides=strides)
