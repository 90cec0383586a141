"""Reads a call of a convolution: axis orders, groups and padding."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from ...checks import whole_number
from ...epilogue import FormulaOperand
from ...errors import ArgumentError
from ...operand import Operand
from ..binding import Binding, PlannedCall, check_shape, element_types
from ..formula_call import NO_FORMULA, FormulaCall, broadcast, formula_call, planned_operands
from .problem import BUFFERS, CONV_LAYOUTS, ConvProblem, conv_layout
from .transposed import ConvTransposeProblem

#: In a call's options, this stands in the place of a direction.
TRANSPOSED = "transposed"

_BUFFERS: dict[str, Mapping[str, str]] = {**BUFFERS, TRANSPOSED: ConvTransposeProblem.TENSOR_BUFFERS}
_INPUTS = {direction: tuple(buffers.values())[:2] for direction, buffers in _BUFFERS.items()}


def hashable(value: Any) -> Any:
    """Nested sequences of numbers as tuples."""
    if isinstance(value, (list, tuple)):
        return tuple([each if type(each) is int else hashable(each) for each in value])
    return hashable(value.tolist()) if hasattr(value, "tolist") else value


class ConvOptions(NamedTuple):
    """`layout` names the arrays' axis order. `shape` is the output's in a backward direction, which nothing else gives.

    An output that the call allocates follows `memory_format`, else the inputs.
    """

    names: tuple[str, ...]
    formula: FormulaCall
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
    output_padding: Any = 0

    @property
    def problem_type(self) -> type[ConvProblem]:
        return ConvProblem

    @property
    def alternative(self) -> "ConvOptions | None":
        """Channels-last tensors in PyTorch's axis order are the same memory."""
        if self.layout != "nhwc":
            return None
        return self._replace(layout="nchw", shape=(self.shape[0], self.shape[-1], *self.shape[1:-1]))

    def bind(self, operands: Mapping[str, Operand]) -> Binding:
        names, out, bias = self.names, operands.get("out"), operands.get("bias")
        first, second = operands[names[0]], operands[names[1]]
        dtype, out_dtype = element_types({names[0]: first, names[1]: second}, out, self.out_dtype)
        axes = conv_layout(self.layout or "nchw")
        *given, result = buffers = _BUFFERS[self.direction]
        arrays = {given[0]: first, given[1]: second}
        is_transposed = self.direction == TRANSPOSED
        if result != "y" and not is_transposed:
            if not isinstance(self.shape, tuple):
                raise ArgumentError(f"the shape of {result} must be a sequence of sizes, not {self.shape!r}")
            name = f"the shape of {result}"
            shape = tuple([whole_number(name, size, 0) for size in self.shape])
            arrays[result] = Operand(shape, (0,) * len(shape), out_dtype)  # only its shape is read
        groups = self._groups(axes, first)
        grouped = {tensor: _grouped(buffers[tensor], tensor, each, axes, groups) for tensor, each in arrays.items()}
        if len({len(each.shape) for each in grouped.values()}) > 1:
            raise ArgumentError(
                f"the ranks differ: {', '.join(f'{key} is {each.shape}' for key, each in arrays.items())}"
            )
        (_, n, c, *image), (_, k, filter_c, *taps) = grouped["y" if is_transposed else "x"].shape, grouped["w"].shape
        k, filter_c = (filter_c, k) if is_transposed else (k, filter_c)
        if c != filter_c:
            raise ArgumentError(f"x has {c * groups} channels, but w takes {filter_c} in each of {groups} groups")

        pad, pad_end = _padding(self.padding)
        kind: Any = ConvTransposeProblem if is_transposed else ConvProblem
        own = {"output_padding": self.output_padding} if is_transposed else {"direction": self.direction}
        problem: ConvProblem = kind(
            n=n, c=c * groups, k=k * groups, image=tuple(image), filter=tuple(taps), stride=self.stride, pad=pad,
            pad_end=pad_end, dilation=self.dilation, groups=groups, **own, dtype=dtype,
            out_dtype=out_dtype, layout=axes if axes != "nchw" else self._memory_format(grouped, given),
            bias=bias is not None, bias_dtype=bias.dtype if bias else "", activation=self.activation or "none",
        )  # fmt: skip
        usual = problem.operands
        dense = ungrouped(result, usual["out"], axes)
        if "y" in arrays and grouped["y"].shape != problem.shapes["y"]:
            check_shape("dy", arrays["y"], ungrouped("y", usual[buffers["y"]], axes).shape)
        check_shape("out", out, dense.shape)
        if bias and not (axes == "gnhwc" and bias.shape == (groups, k)):
            check_shape("bias", bias, (problem.k,))
        out = out or dense
        grouped[result] = usual["out"] if out == dense else _grouped("out", result, out, axes, groups)
        if not self.formula.text and all(_lie_alike(grouped[key], usual[buffers[key]]) for key in grouped):
            return Binding(problem, out)
        strides = {problem.stride_keys[tensor]: each.strides for tensor, each in grouped.items()}
        lying = [
            _formula_operand(name, operands[buffer], dense.shape, axes, groups)
            for name, buffer in zip(self.formula.names, self.formula.buffers, strict=True)
        ]
        problem = problem.replace(
            **strides, align=min(each.align for each in grouped.values()), **self.formula.keys(lying)
        )
        return Binding(problem, out)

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


def conv_call(
    direction: str, inputs: tuple[Any, ...], bias: Any, operands: Any, epilogue: Any, rest: tuple[Any, ...]
) -> tuple[ConvOptions, tuple[Any, ...]]:
    """A call's options, and the arrays that it reads. `rest` are all the options that follow the direction."""
    names, formula = _INPUTS[direction], NO_FORMULA
    if bias is not None:
        names, inputs = (*names, "bias"), (*inputs, bias)
    if epilogue is not None or operands is not None:
        formula, arrays = formula_call(epilogue, operands, ConvProblem)
        names, inputs = names + formula.buffers, inputs + arrays
    return tuple.__new__(ConvOptions, (names, formula, direction, *rest)), inputs


def planned_call(problem: ConvProblem) -> PlannedCall:
    window = problem.stride, tuple(zip(problem.pad, problem.pad_end, strict=True)), problem.dilation, problem.groups
    shape = ungrouped(problem.result, problem.operands["out"], problem.layout).shape
    epilogue = problem.epilogue or None
    fixed = (
        *window,
        problem.layout,
        shape,
        problem.activation,
        problem.out_dtype,
        problem.layout,
        getattr(problem, "output_padding", 0),
    )
    direction = TRANSPOSED if isinstance(problem, ConvTransposeProblem) else problem.direction

    def call(
        first: Any, second: Any, alpha: Any, beta: Any, bias: Any, scale_a: Any, scale_b: Any, operands: Any
    ) -> Any:
        if not (alpha is beta is scale_a is scale_b is None):
            raise ArgumentError("a convolution takes no alpha, beta or scales")
        if problem.epilogue:
            operands = planned_operands(problem, operands)
        return conv_call(direction, (first, second), bias, operands, epilogue, fixed)

    return call


def _formula_operand(name: str, operand: Operand, shape: tuple[int, ...], axes: str, groups: int) -> FormulaOperand:
    """Of the shapes that broadcast, kernels take one element, one for each channel, and the whole output."""
    channels = {"nchw": (1,), "nhwc": (len(shape) - 1,), "gnhwc": (0, len(shape) - 1)}[axes]
    column = tuple(length if axis in channels else 1 for axis, length in enumerate(shape))
    given = (1,) * (len(shape) - len(operand.shape)) + operand.shape
    kind = "scalar" if math.prod(given) == 1 else "full" if operand.shape == shape else None
    kind = kind or {shape: "full", column: "column"}.get(given)
    if not kind:
        raise ArgumentError(
            f"{name} has shape {operand.shape}; a convolution takes one element, one for each channel as in "
            f"{column[axes != 'gnhwc' :]}, or the output's {shape}"
        )
    strides = _grouped(name, "y", broadcast(name, operand, shape), axes, groups).strides
    return FormulaOperand(name, kind, operand.dtype, None, strides, operand.align)


def _lie_alike(given: Operand, dense: Operand) -> bool:
    return given.align == dense.align and (
        given.strides == dense.strides or given.used_strides() == dense.used_strides()
    )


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
    shape, strides, dtype, align = operand
    if not 1 <= len(shape) - (3 if axes == "gnhwc" else 2) <= 3:
        raise ArgumentError(f"{name} has shape {shape}, which is no {axes} array of 1 to 3 spatial axes")
    if axes == "gnhwc":
        if shape[0] != groups or not groups:
            raise ArgumentError(f"{name} has {shape[0]} groups on its first axis, where {groups or 'some'} are needed")
        return Operand(_last_to(2, shape), _last_to(2, strides), dtype, align)
    if axes == "nhwc":
        shape, strides = _last_to(1, shape), _last_to(1, strides)
    divided = 0 if tensor == "w" else 1
    part, rest = divmod(shape[divided], groups)
    if rest:
        raise ArgumentError(f"groups={groups} must divide the channels, and {name} has {shape[divided]}")
    shape = groups, *shape[:divided], part, *shape[divided + 1 :]
    return Operand(shape, (part * strides[divided], *strides), dtype, align)


def ungrouped(tensor: str, operand: Operand, axes: str) -> Operand:
    """A dense grouped operand with the axes that the caller uses."""
    shape, strides, dtype, align = operand
    if axes == "gnhwc":
        return Operand(_to_last(2, shape), _to_last(2, strides), dtype, align)
    merged = 1 if tensor == "w" else 2
    shape, strides = (*shape[1:merged], shape[0] * shape[merged], *shape[merged + 1 :]), strides[1:]
    if axes == "nhwc":
        shape, strides = _to_last(1, shape), _to_last(1, strides)
    return Operand(shape, strides, dtype, align)


def _last_to(axis: int, values: tuple[int, ...]) -> tuple[int, ...]:
    return *values[:axis], values[-1], *values[axis:-1]


def _to_last(axis: int, values: tuple[int, ...]) -> tuple[int, ...]:
    return *values[:axis], *values[axis + 1 :], values[axis]
