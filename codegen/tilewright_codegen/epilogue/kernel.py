"""The epilogue that every family applies to its sums: its kernel arguments and its source."""

from __future__ import annotations

from dataclasses import dataclass

from tilewright.dtypes import ITEMSIZE
from tilewright.problems import BIAS_F32

from ..recipe import Argument, float_bits, where
from ..source import Fragment
from .terms import EpilogueTerms


@dataclass(frozen=True)
class Epilogue:
    """`activation(alpha * scale_a * scale_b * sum + beta * out + bias)` for one pair of types."""

    dtype: str
    out_dtype: str

    @property
    def sum_type(self) -> str:
        """What products accumulate in."""
        return "i32" if self.dtype == "i8" else "f32"

    @property
    def real_type(self) -> str:
        """What the epilogue computes in."""
        return "f64" if self.dtype == "i8" else "f32"

    @property
    def scaled(self) -> bool:
        return ITEMSIZE[self.dtype] == 1

    def arguments(self, terms: EpilogueTerms) -> tuple[Argument, ...]:
        """The kernel arguments that `construct` reads."""
        factors = {"alpha": terms.alpha, "beta": terms.beta}
        if self.real_type == "f64":
            found = [Argument(f"{name}_bits", "i64", float_bits(value)) for name, value in factors.items()]
        else:
            found = [Argument(name, "f32", value) for name, value in factors.items()]
        found += [
            Argument("activation", "i32", terms.activation),
            Argument("bias_is_f32", "i32", where(terms.bias_kind == BIAS_F32, 1, 0)),
            Argument("bias", "pointer", terms.bias, "const void*"),
            Argument("bias_stride_batch", "i64", terms.bias_stride_batch),
            Argument("bias_stride_row", "i32", terms.bias_stride_m),
            Argument("bias_stride_col", "i32", terms.bias_stride_n),
        ]
        if self.scaled:
            found += [
                Argument("scale_a", "pointer", terms.scale_a, "const f32*"),
                Argument("scale_b", "pointer", terms.scale_b, "const f32*"),
                Argument("scale_a_stride", "i32", terms.scale_a_stride),
                Argument("scale_b_stride", "i32", terms.scale_b_stride),
            ]
        return tuple(found)

    @property
    def definition(self) -> Fragment:
        """The C++ struct `Epilogue` and the types `Sum`, `Real` and `Out`, for file scope."""
        return Fragment("epilogue/epilogue.j2", {"e": self})

    @property
    def construct(self) -> str:
        """A statement that gathers the kernel's arguments into `epilogue`."""
        exact = self.real_type == "f64"
        lines = [
            "bit_cast<f64>(alpha_bits), bit_cast<f64>(beta_bits)" if exact else "alpha, beta",
            "activation, bias, bias_is_f32, bias_stride_batch, bias_stride_row, bias_stride_col",
        ]
        if self.scaled:
            lines.append("scale_a, scale_b, scale_a_stride, scale_b_stride")
        return "const Epilogue epilogue = {\n" + ",\n".join(lines) + ",\n};"
