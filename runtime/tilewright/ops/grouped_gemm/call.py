"""Reads a call of `grouped_gemm`, as the GEMM over all its groups together."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from ...checks import finite_number
from ...errors import ArgumentError, ArgumentTypeError
from ...operand import Operand
from ..binding import Binding, CallOptions, PlannedCall, check_shape
from ..block_scales import SCALE_NAMES, block_shape
from ..buffers import OPERAND_PREFIX
from ..formula_call import formula_call, planned_operands
from ..gemm.call import GemmOptions, with_scales
from .problem import GroupedGemmProblem, grouped_type


class GroupedOptions(NamedTuple):
    names: tuple[str, ...]
    product: GemmOptions

    @property
    def problem_type(self) -> type[GroupedGemmProblem]:
        return GroupedGemmProblem

    @property
    def alternative(self) -> None:
        return None

    @property
    def has_number_scale(self) -> bool:
        return self.product.has_number_scale

    def bind(self, operands: Mapping[str, Operand]) -> Binding:
        a, b, offsets, bias = operands["a"], operands["b"], operands["offsets"], operands.get("bias")
        grouped_type(GroupedGemmProblem.op, a.dtype, takes_fp8=True)
        if offsets.dtype != "i32":
            raise ArgumentTypeError(f"offsets must be i32, not {offsets.dtype}; convert it, as with astype('int32')")
        if len(offsets.shape) != 1:
            raise ArgumentError(f"offsets has shape {offsets.shape}; it needs one axis, with the end of each group")
        if len(a.shape) != 2 or len(b.shape) not in (2, 3):
            raise ArgumentError(f"a and b are (T, K) and (G, K, N), or (M, T) and (T, N); not {a.shape} and {b.shape}")
        if a.shape[1] != b.shape[-2]:
            raise ArgumentError(f"a {a.shape} has {a.shape[1]} columns, but b {b.shape} has {b.shape[-2]} rows")
        groups, by_rows = offsets.shape[0], len(b.shape) == 3
        if by_rows and b.shape[0] != groups:
            raise ArgumentError(
                f"b has {b.shape[0]} groups and offsets {groups}; give one end for each, with no 0 first"
            )
        check_shape("bias", bias, (groups, b.shape[-1]))

        # The formula's arrays get names that no buffer of a GEMM has.
        formula = self.product.formula
        whole = {f"{OPERAND_PREFIX}{index}": operands[name] for index, name in enumerate(formula.buffers)}
        options = self.product._replace(formula=formula._replace(buffers=tuple(whole)))
        whole["a"] = a if by_rows else a._replace(shape=(groups, *a.shape), strides=(0, *a.strides))
        whole["b"] = b._replace(shape=b.shape[-2:], strides=b.strides[-2:])
        if bias:
            whole["bias"] = bias._replace(shape=bias.shape[1:], strides=(1,))
        whole |= {name: operands[name] for name in ("out", "scale_a", "scale_b") if name in operands}
        scale_b, stacked = operands.get("scale_b"), (groups, *block_shape("scale_b", 0, b.shape[-1], b.shape[-2]))
        scale_b_strides: tuple[int, ...] = ()
        if scale_b and (scale_b.shape == stacked or math.prod(scale_b.shape) != 1):
            check_shape("scale_b", scale_b, stacked)
            whole["scale_b"] = scale_b._replace(shape=stacked[1:], strides=scale_b.strides[1:])
            options, scale_b_strides = options._replace(as_blocks=SCALE_NAMES), scale_b.strides
        bound = options.bind(whole)
        problem = GroupedGemmProblem(
            groups=groups,
            direction="rows" if by_rows else "weights",
            group_stride=(b if by_rows else bound.out).strides[0],
            scale_b_strides=scale_b_strides,
            **GroupedGemmProblem.shared_keys(bound.problem),
        )
        return Binding(problem, bound.out)


def grouped_call(
    inputs: tuple[Any, ...],
    alpha: Any,
    beta: Any,
    bias: Any,
    scale_a: Any,
    scale_b: Any,
    operands: Any,
    epilogue: Any,
    gating: Any,
    activation: Any,
    out_dtype: Any,
    column_major: bool = False,
    as_blocks: tuple[str, ...] = (),
) -> tuple[CallOptions, tuple[Any, ...]]:
    """A call's options, and the arrays that it reads."""
    alpha = alpha if type(alpha) is float else finite_number("alpha", alpha)
    beta = beta if type(beta) is float else finite_number("beta", beta)
    names = GroupedGemmProblem.inputs
    if bias is not None:
        names, inputs = (*names, "bias"), (*inputs, bias)
    names, inputs, alpha, has_number_scale = with_scales(names, inputs, alpha, scale_a, scale_b)
    formula, further = formula_call(epilogue, operands, GroupedGemmProblem)
    product = GemmOptions(
        (), alpha, beta, activation, out_dtype, has_number_scale, formula, gating, column_major, False, as_blocks
    )
    return GroupedOptions(names + formula.buffers, product), inputs + further


def planned_call(problem: GroupedGemmProblem) -> PlannedCall:
    fixed = problem.epilogue or None, problem.gating, problem.activation, problem.out_dtype
    column_major, blocks = problem.layout[2] == "c", problem.block_scales

    def call(
        a: Any, b: Any, offsets: Any, alpha: Any, beta: Any, bias: Any, scale_a: Any, scale_b: Any, operands: Any
    ) -> Any:
        alpha, beta = problem.alpha if alpha is None else alpha, problem.beta if beta is None else beta
        if problem.epilogue:
            operands = planned_operands(problem, operands)
        return grouped_call(
            (a, b, offsets), alpha, beta, bias, scale_a, scale_b, operands, *fixed, column_major, blocks
        )

    return call
