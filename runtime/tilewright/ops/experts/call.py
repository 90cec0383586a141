"""Reads a call of `experts`."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from ...epilogue import GATINGS, FormulaOperand
from ...errors import ArgumentError
from ...operand import Operand, dense_strides
from ..binding import Binding, CallOptions, PlannedCall, check_shape, element_types, refuse_options
from ..formula_call import FormulaCall, formula_call, planned_operands
from ..grouped_gemm.problem import grouped_type
from .problem import ALIGNED, STRIDED, SWIGLU, ExpertsProblem

_AXES = {"x": "(T, H)", "ids": "(T, top)", "weights": "(T, top)", "gate_up": "(E, H, 2I)", "down": "(E, I, H)"}


class ExpertsOptions(NamedTuple):
    names: tuple[str, ...]
    formula: FormulaCall
    gating: str | None
    out_dtype: Any

    @property
    def problem_type(self) -> type[ExpertsProblem]:
        return ExpertsProblem

    @property
    def alternative(self) -> None:
        return None

    def bind(self, operands: Mapping[str, Operand]) -> Binding:
        for name, axes in _AXES.items():
            if len(operands[name].shape) != axes.count(",") + 1:
                raise ArgumentError(f"{name} has shape {operands[name].shape}, where {axes} is needed")
        x, ids, weights, gate_up, down = (operands[name] for name in _AXES)
        grouped_type(ExpertsProblem.op, x.dtype)
        for name in ("gate_up", "down"):
            dtype, out_dtype = element_types({"x": x, name: operands[name]}, operands.get("out"), self.out_dtype)
        (tokens, hidden), top, experts = x.shape, ids.shape[1], gate_up.shape[0]
        intermediate = self._intermediate(hidden, gate_up, down)
        shapes = {"ids": (tokens, top), "weights": (tokens, top), "out": x.shape}
        for name, shape in (shapes | {"bias": (experts, gate_up.shape[2]), "down_bias": (experts, hidden)}).items():
            check_shape(name, operands.get(name), shape)

        arrays = {"out": Operand(x.shape, dense_strides(x.shape), out_dtype), **operands}
        keys: dict[str, Any] = {f"{name}_strides": arrays[name].strides for name in STRIDED}
        keys |= {f"align_{name}": arrays[name].align for name in ALIGNED}
        for name in ("bias", "down_bias"):
            keys |= {name: True, f"{name}_dtype": arrays[name].dtype} if name in arrays else {}
        named = zip(self.formula.names, self.formula.buffers, strict=True)
        keys |= self.formula.keys([_formula_operand(name, arrays[buffer], intermediate) for name, buffer in named])
        problem = ExpertsProblem(
            tokens=tokens, experts=experts, top=top, hidden=hidden, intermediate=intermediate, dtype=dtype,
            out_dtype=out_dtype, layout=_order(gate_up) + _order(down), ids_dtype=ids.dtype,
            weights_dtype=weights.dtype, gating=self.gating or GATINGS[0], **keys,
        )  # fmt: skip
        return Binding(problem, arrays["out"])

    def _intermediate(self, hidden: int, gate_up: Operand, down: Operand) -> int:
        experts, sides = gate_up.shape[0], 2 if self.formula.is_gated else 1

        def fit(first: tuple[int, ...], second: tuple[int, ...]) -> bool:
            return first == (hidden, sides * second[0]) and second[1] == hidden and down.shape[0] == experts

        if fit(gate_up.shape[1:], down.shape[1:]):
            return down.shape[1]
        hint = "; pass them transposed in their last two axes" * fit(gate_up.shape[:0:-1], down.shape[:0:-1])
        raise ArgumentError(
            f"gate_up and down are (E, H, {'2I' if sides == 2 else 'I'}) and (E, I, H), and x has H = {hidden}; "
            f"not {gate_up.shape} and {down.shape}{hint}"
        )


def experts_call(
    inputs: tuple[Any, ...], bias: Any, down_bias: Any, operands: Any, epilogue: Any, gating: Any, out_dtype: Any
) -> tuple[CallOptions, tuple[Any, ...]]:
    """A call's options, and the arrays that it reads."""
    names = ExpertsProblem.inputs
    for name, array in (("bias", bias), ("down_bias", down_bias)):
        if array is not None:
            names, inputs = (*names, name), (*inputs, array)
    formula, further = formula_call(SWIGLU if epilogue is None else epilogue, operands, ExpertsProblem)
    return ExpertsOptions(names + formula.buffers, formula, gating, out_dtype), inputs + further


def planned_call(problem: ExpertsProblem) -> PlannedCall:
    def call(*arguments: Any, down_bias: Any = None) -> Any:
        *inputs, alpha, beta, bias, scale_a, scale_b, operands = arguments
        refuse_options(problem.op, alpha=alpha, beta=beta, scale_a=scale_a, scale_b=scale_b)
        fixed = problem.epilogue or "acc", problem.gating, problem.out_dtype
        return experts_call(tuple(inputs), bias, down_bias, planned_operands(problem, operands), *fixed)

    return call


def _order(stack: Operand) -> str:
    _, row_stride, column_stride = stack.used_strides()
    return "c" if row_stride and (not column_stride or abs(row_stride) < abs(column_stride)) else "r"


def _formula_operand(name: str, array: Operand, columns: int) -> FormulaOperand:
    if math.prod(array.shape) == 1:
        return FormulaOperand(name, "scalar", array.dtype, align=array.align)
    if array.shape not in ((columns,), (1, columns)):
        raise ArgumentError(f"{name} has shape {array.shape}; experts takes a number, or ({columns},) for each column")
    return FormulaOperand(name, "column", array.dtype, None, array.strides[-1:], array.align)
