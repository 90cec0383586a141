"""The instructions that microkernels multiply and add with, a record each."""

from dataclasses import dataclass
from enum import IntEnum

from tilewright.dtypes import DTYPES

from ...targets import Target


class Reach(IntEnum):
    """How much an instruction takes in. A path that can use one of these can use those before it."""

    LANES = 0  # elements that were widened, so that a lane can hold just one
    DOTS = 1  # as many neighbours along k as a lane holds, as they lie in memory
    MATRICES = 2  # several rows and several words at once


@dataclass(frozen=True)
class MultiplyAdd:
    """One instruction that adds `a * b` to `sum`, on vectors of words. A word holds `k_pack` neighbours along k.

    `code` has the statements that do it. A compiler for which the preprocessor's `condition` is false gets `portable`.
    """

    dtypes: tuple[str, ...]
    code: str
    reach: Reach = Reach.LANES
    k_pack: int = 1
    feature: str | None = None
    vector_bytes: int | None = None
    condition: str = ""
    portable: str = ""
    #: The template in `templates/tiles/` that holds a tile of sums, and the rows of A and words of k in each step.
    tile: str = "vectors"
    rows: int = 1
    words: int = 1
    #: With registers of its own, the rows and vectors of sums that they hold. `code` names them `SUMS`, `A` and `B`.
    own_registers: tuple[int, int] | None = None
    #: Its time for one row, one word and one vector of B, where an FMA takes 1.
    cost: float = 1
    #: Whether it reads B's bytes as unsigned. They are then raised by 128, and each sum starts lower to make up for it.
    unsigned_b: bool = False
    #: Whether its sums have the bits that the target's dot products give, taken in the order of k.
    keeps_order: bool = True

    def runs_on(self, target: Target) -> bool:
        return self.feature in (None, *target.features) and self.vector_bytes in (None, target.vector_bytes)

    def takes(self, rows: int, vectors: int) -> bool:
        """Whether a register tile of this size is whole steps, and fits any registers of its own."""
        most_rows, most_vectors = self.own_registers or (rows, vectors)
        return rows % self.rows == 0 and rows <= most_rows and vectors <= most_vectors


def _narrow(dtype: str, code: str, reach: Reach, feature: str, vector_bytes: int, **rest: object) -> MultiplyAdd:
    k_pack = DTYPES[dtype].sum_size // DTYPES[dtype].size
    return MultiplyAdd((dtype,), code, reach, k_pack, feature, vector_bytes, **rest)  # type: ignore[arg-type]


def _amx(dtype: str, name: str, feature: str) -> MultiplyAdd:
    code = f'asm volatile("{name} %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(SUMS), "i"(A), "i"(B));'
    shape = {"tile": "amx", "rows": 16, "words": 16, "own_registers": (32, 2), "cost": 1 / 8}
    return _narrow(dtype, code, Reach.MATRICES, feature, 64, **shape, keeps_order=dtype == "i8")


def _avx512(dtype: str, name: str, feature: str, *, unsigned_b: bool = False) -> MultiplyAdd:
    code = f'asm("{name} %1, %2, %0" : "+v"(sum) : "v"(a), "v"(b));\nreturn sum;'
    return _narrow(dtype, code, Reach.DOTS, feature, 64, unsigned_b=unsigned_b)


def _neon(dtype: str, name: str, feature: str, reach: Reach) -> MultiplyAdd:
    lanes = "16b" if dtype == "i8" else "8h"
    code = f'asm("{name} %0.4s, %1.{lanes}, %2.{lanes}" : "+w"(sum) : "w"(a), "w"(b));\nreturn sum;'
    shape = {"tile": "squares", "rows": 2, "words": 2, "cost": 0.75} if reach == Reach.MATRICES else {}
    return _narrow(dtype, code, reach, feature, 16, **shape)


def _pairs(register: str) -> str:
    """A compiler would regroup and reorder the integer sums of an unrolled loop, and run out of registers."""
    operands = f'"+{register}"(sum), "=&{register}"(product) : "{register}"(a), "{register}"(b)'
    return f'Vector product;\nasm volatile("vpmaddwd %2, %3, %1; vpaddd %1, %0, %0" : {operands});\nreturn sum;'


def _fma(dtypes: tuple[str, ...], function: str) -> MultiplyAdd:
    return MultiplyAdd(
        dtypes,
        "return __builtin_elementwise_fma(a, b, sum);",
        condition="defined(__clang__)",
        portable=f"for (int i = 0; i < LANES; ++i) sum[i] = __builtin_{function}(a[i], b[i], sum[i]);\nreturn sum;",
    )


#: The first that a target has is the best.
_MULTIPLY_ADDS = (
    _amx("i8", "tdpbssd", "amx_int8"),
    _amx("bf16", "tdpbf16ps", "amx_bf16"),
    _neon("i8", "smmla", "i8mm", Reach.MATRICES),
    _neon("bf16", "bfmmla", "bf16", Reach.MATRICES),
    _avx512("i8", "vpdpbusd", "avx512_vnni", unsigned_b=True),
    _avx512("bf16", "vdpbf16ps", "avx512_bf16"),
    _neon("i8", "sdot", "asimddp", Reach.DOTS),
    _neon("bf16", "bfdot", "bf16", Reach.DOTS),
    MultiplyAdd(
        ("i8",),
        _pairs("v"),
        k_pack=2,
        feature="avx512bw",
        vector_bytes=64,
        condition="defined(__AVX512BW__) && defined(__clang__)",
        portable="return sum + (a << 16 >> 16) * (b << 16 >> 16) + (a >> 16) * (b >> 16);",
    ),
    MultiplyAdd(("i8",), _pairs("x"), k_pack=2, feature="avx2", vector_bytes=32),
    MultiplyAdd(("i8",), "return sum + a * b;"),
    _fma(("f32", "f16", "bf16"), "fmaf"),
    _fma(("f64",), "fma"),
)


def multiply_add_for(target: Target, dtype: str, reach: Reach) -> MultiplyAdd:
    return next(
        each for each in _MULTIPLY_ADDS if dtype in each.dtypes and each.reach <= reach and each.runs_on(target)
    )
