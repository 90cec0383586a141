"""The epilogue that every family applies to its sums: its kernel arguments and its source."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, replace
from typing import NamedTuple

from tilewright.dtypes import DTYPES
from tilewright.epilogue import Form
from tilewright.problems import BIAS_F32

from ..contract import Request
from ..recipe import Argument, Value, float_bits, where
from ..source import Fragment
from .formula_source import Step, formula_steps
from .terms import EpilogueTerms, OperandTerms

#: The kind of a full operand that has the output's own element strides, and is read at the output's offsets.
LIKE_OUT = "like_out"
#: A kernel also takes the transposed problem, so it learns only at run time whether a vector is a row or a column.
_KERNEL_KINDS = {"column": "vector", "row": "vector"}


class KernelOperand(NamedTuple):
    """`name` is its member of the struct `Epilogue`. `kind` is scalar, vector, full or like_out."""

    name: str
    kind: str


def form_tag(form: Form) -> str:
    """A word that stands for a form in names and symbols."""
    if not form.shared_name:
        return hashlib.sha256(str(form).encode()).hexdigest()[:10]
    return "_".join(word for word in (form.shared_name, *form.kinds, form.gating) if word not in (None, "full"))


@dataclass(frozen=True)
class Epilogue:
    """`acc = alpha * scale_a * scale_b * sum + beta * out + bias`, then an activation or a formula, for two types."""

    dtype: str
    out_dtype: str
    form: Form | None = None

    @classmethod
    def of(cls, request: Request) -> Epilogue:
        form = request.form and replace(request.form, kinds=tuple(_KERNEL_KINDS.get(k, k) for k in request.form.kinds))
        return cls(request.dtype, request.out_dtype, form)

    @property
    def sum_type(self) -> str:
        """What products accumulate in."""
        return DTYPES[self.dtype].sum_type

    @property
    def real_type(self) -> str:
        """What the epilogue computes in."""
        return DTYPES[self.dtype].real_type

    @property
    def scaled(self) -> bool:
        return DTYPES[self.dtype].has_scales

    @property
    def has_third_type(self) -> bool:
        """Whether the inputs' type, which a bias or an operand may have, is neither f32 nor the output's."""
        return self.dtype not in ("f32", self.out_dtype)

    @property
    def operand_types(self) -> list[tuple[int, str]]:
        """The C++ types that an operand may have, each with its place in `OPERAND_TYPES`."""
        return [(1, "f32")] + [(3, self.dtype)] * self.has_third_type + [(2, "Out")] * (self.out_dtype != "f32")

    @property
    def tag(self) -> str:
        """What a kernel's symbol must say of the formula."""
        return form_tag(self.form) if self.form else ""

    def symbol(self, *words: str) -> str:
        """A kernel's symbol: these words, and the formula's tag."""
        return "_".join(filter(None, (*words, self.tag)))

    @property
    def gating(self) -> str | None:
        return self.form.gating if self.form else None

    @property
    def operands(self) -> list[KernelOperand]:
        return [KernelOperand(f"operand_{at}", kind) for at, kind in enumerate(self.form.kinds if self.form else ())]

    @property
    def has_like_out(self) -> bool:
        return any(operand.kind == LIKE_OUT for operand in self.operands)

    @property
    def steps(self) -> list[Step]:
        if not self.form:
            return [Step("activation")]
        return formula_steps(self.form.tree, "gate" if self.gating else "acc", self.real_type)

    @property
    def activations(self) -> list[str]:
        """The arguments that choose an activation at run time."""
        return [step.activation for step in self.steps if step.activation]

    def arguments(self, terms: EpilogueTerms) -> tuple[Argument, ...]:
        """The kernel arguments that `construct` reads."""
        return tuple(argument for group in self._argument_groups(terms) for argument in group)

    @property
    def definition(self) -> Fragment:
        """The C++ struct `Epilogue` and the types `Sum`, `Real` and `Out`, for file scope."""
        return Fragment("epilogue/epilogue.j2", {"e": self})

    @property
    def construct(self) -> str:
        """A statement that gathers the kernel's arguments into `epilogue`."""
        unset = OperandTerms(EpilogueTerms.bias, 0, 0, 0)
        groups = self._argument_groups(EpilogueTerms(operands=(unset,) * len(self.operands)))
        lines = [
            ", ".join(f"bit_cast<f64>({each.name})" if each.name.endswith("_bits") else each.name for each in group)
            for group in groups
        ]
        own = len(lines) - len(self.operands)
        members = ",\n".join([*lines[:own], *(f"{{{line}}}" for line in lines[own:])])
        return f"const Epilogue epilogue = {{\n{members},\n}};"

    def _argument_groups(self, terms: EpilogueTerms) -> list[list[Argument]]:
        """In the order of the struct's members. Each operand's come last, in a group of their own."""
        groups = [
            [self._real("alpha", terms.alpha), self._real("beta", terms.beta)],
            [
                *(Argument(name, "i32", getattr(terms, name)) for name in self.activations),
                Argument("bias_is_f32", "i32", where(terms.bias_kind == BIAS_F32, 1, 0)),
                Argument("bias", "pointer", terms.bias, "const void*"),
                Argument("bias_stride_batch", "i64", terms.bias_stride_batch),
                Argument("bias_stride_row", "i32", terms.bias_stride_m),
                Argument("bias_stride_col", "i32", terms.bias_stride_n),
                *([Argument("bias_is_input", "i32", terms.bias_is_input)] if self.has_third_type else []),
            ],
        ]
        if self.scaled:
            scales = [
                Argument("scale_a", "pointer", terms.scale_a, "const f32*"),
                Argument("scale_b", "pointer", terms.scale_b, "const f32*"),
                Argument("scale_a_stride", "i32", terms.scale_a_stride),
                Argument("scale_b_stride", "i32", terms.scale_b_stride),
            ]
            groups.append(scales)
        if self.gating == "halves":
            groups.append([Argument("first_up", "i64", terms.first_up)])
        return groups + [self._operand_arguments(*each) for each in zip(self.operands, terms.operands, strict=False)]

    def _operand_arguments(self, operand: KernelOperand, terms: OperandTerms) -> list[Argument]:
        name = operand.name
        found = [Argument(name, "pointer", terms.pointer, "const void*"), Argument(f"{name}_type", "i32", terms.type)]
        if operand.kind == "scalar":
            return [*found, self._real(f"{name}_value", terms.value)]
        strides = {"batch": terms.batch_stride, "row": terms.row_stride, "col": terms.column_stride}
        own = {} if operand.kind == LIKE_OUT else strides
        return found + [Argument(f"{name}_stride_{axis}", "i64", stride) for axis, stride in own.items()]

    def _real(self, name: str, value: Value) -> Argument:
        if self.real_type == "f64":
            return Argument(f"{name}_bits", "i64", float_bits(value))
        return Argument(name, "f32", value)
