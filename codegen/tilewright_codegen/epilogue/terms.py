"""The epilogue's part of a symbolic problem."""

from dataclasses import dataclass, replace

from tilewright.epilogue import Form
from tilewright.ops.buffers import OPERAND_PREFIX
from tilewright.ops.problem import OPERAND_TYPES

from ..recipe import Condition, Pointer, Rule, Value, all_of, field, negation

_NULL = Pointer("")


@dataclass(frozen=True, eq=False)
class OperandTerms:
    """An operand of a formula. `type` indexes `OPERAND_TYPES`; a number has a `value`, and a null pointer.

    Strides count elements, and are 0 along an axis that it is broadcast over. `align` is the pointer's, in bytes.
    """

    pointer: Pointer
    type: Value
    value: Value
    align: Value
    batch_stride: Value = 0
    row_stride: Value = 0
    column_stride: Value = 0

    def has_type(self, name: str) -> Condition:
        return self.type == OPERAND_TYPES.index(name)

    def transposed(self) -> "OperandTerms":
        return replace(self, row_stride=self.column_stride, column_stride=self.row_stride)


@dataclass(frozen=True, eq=False)
class EpilogueTerms:
    """What follows the product. Bias and scales are contiguous and only element-aligned; absent ones are null.

    `bias_kind` is one of `tilewright.problems.BIAS_*`, and `activation` indexes `ACTIVATIONS`. The bias of element
    (i, j) is at `batch * bias_stride_batch + i * bias_stride_m + j * bias_stride_n`, where one of the last two strides
    is 1 and the other 0. Its scales are at `i * scale_a_stride` and `j * scale_b_stride`, with strides of 0 or 1.
    """

    alpha: Value = 1.0
    beta: Value = 0.0
    activation: Value = 0
    bias: Pointer = _NULL
    bias_kind: Value = 0
    bias_stride_m: Value = 0
    bias_stride_n: Value = 1
    bias_stride_batch: Value = 0
    scale_a: Pointer = _NULL
    scale_b: Pointer = _NULL
    scale_a_stride: Value = 0
    scale_b_stride: Value = 0
    has_scales: Condition = False
    bias_is_input: Value = 0  # whether the bias has the inputs' type, where `bias_kind` says the output's
    outer_activation: Value = 0  # the second one of a shared form
    first_up: Value = 0  # with a gate in halves, the column at which the second starts
    operands: tuple[OperandTerms, ...] = ()

    def transposed(self) -> "EpilogueTerms":
        return replace(
            self,
            bias_stride_m=self.bias_stride_n,
            bias_stride_n=self.bias_stride_m,
            scale_a=self.scale_b,
            scale_b=self.scale_a,
            scale_a_stride=self.scale_b_stride,
            scale_b_stride=self.scale_a_stride,
            operands=tuple(operand.transposed() for operand in self.operands),
        )


def with_formula(terms: EpilogueTerms, form: Form | None) -> EpilogueTerms:
    """Adds what the form reads of the problem. The operation then gives each operand its strides."""
    if not form:
        return terms
    names = (f"{OPERAND_PREFIX}{index}" for index in range(len(form.kinds)))
    operands = tuple(
        OperandTerms(Pointer(name), field(f"{name}_type"), field(f"{name}_value"), field(f"{name}_align"))
        for name in names
    )
    return replace(terms, activation=field("activation"), outer_activation=field("outer_activation"), operands=operands)


def operand_rule(index: int, kind: str, operand: OperandTerms, *conditions: Condition) -> Rule:
    """That an operand is of the kind that a kernel was built for, given the conditions on its strides."""
    holds = all_of(*conditions, kind == "scalar" or negation(operand.has_type("number")))
    return Rule(holds, "operand {number} of the formula is not {kind}", number=index + 1, kind=kind)
