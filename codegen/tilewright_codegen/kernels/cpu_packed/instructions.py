"""The vector instructions that microkernels multiply and add with, a record each."""

from dataclasses import dataclass

from ...targets import Target


@dataclass(frozen=True)
class MultiplyAdd:
    """`expression` gives `sum + a * b` on vectors of words, each of which holds `k_pack` neighbours along k.

    A compiler for which the preprocessor's `condition` is false gets the statements of `portable`.
    """

    sum_type: str
    expression: str
    k_pack: int = 1
    feature: str | None = None
    vector_bytes: int | None = None
    condition: str = ""
    portable: str = ""

    def runs_on(self, target: Target) -> bool:
        return self.feature in (None, *target.features) and self.vector_bytes in (None, target.vector_bytes)


#: The first that a target has is the best.
_MULTIPLY_ADDS = (
    MultiplyAdd(
        "i32",
        "sum + __builtin_ia32_pmaddwd512((Pairs)a, (Pairs)b)",
        k_pack=2,
        feature="avx512bw",
        vector_bytes=64,
        condition="defined(__AVX512BW__) && defined(__clang__)",
        portable="return sum + (a << 16 >> 16) * (b << 16 >> 16) + (a >> 16) * (b >> 16);",
    ),
    MultiplyAdd(
        "i32", "sum + __builtin_ia32_pmaddwd256((Pairs)a, (Pairs)b)", k_pack=2, feature="avx2", vector_bytes=32
    ),
    MultiplyAdd("i32", "sum + a * b"),
    MultiplyAdd(
        "f32",
        "__builtin_elementwise_fma(a, b, sum)",
        condition="defined(__clang__)",
        portable="for (int i = 0; i < LANES; ++i) sum[i] = __builtin_fmaf(a[i], b[i], sum[i]);\nreturn sum;",
    ),
    MultiplyAdd(
        "f64",
        "__builtin_elementwise_fma(a, b, sum)",
        condition="defined(__clang__)",
        portable="for (int i = 0; i < LANES; ++i) sum[i] = __builtin_fma(a[i], b[i], sum[i]);\nreturn sum;",
    ),
)


def multiply_add_for(target: Target, sum_type: str) -> MultiplyAdd:
    return next(each for each in _MULTIPLY_ADDS if each.sum_type == sum_type and each.runs_on(target))
