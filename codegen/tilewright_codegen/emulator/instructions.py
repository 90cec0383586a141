"""The matrix instructions as the vendors' manuals define them: which lane holds which element.

Nothing here comes from the generator's atoms, so that a wrong atom gives a wrong result in the emulator.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

from ..targets import Target
from .faults import NotEmulated

FragmentMap = Callable[[int, int], tuple[int, int]]  # (lane, item of its fragment) -> (row, column)

ITEM_BYTES = {"f64": 8, "f32": 4, "tf32": 4, "f16": 2, "bf16": 2, "i8": 1, "f8e4m3": 1, "f8e4m3fnuz": 1}
_SHAPE = r"(?P<m>\d+)x(?P<n>\d+)x(?P<k>\d+)"
_MFMA = re.compile(rf"mfma_(?:[fi]32|f64)_{_SHAPE}_?(?P<type>f64|x?f32|f16|bf16|i8|fp8)(?:_1k|_fp8)?")
_WMMA = re.compile(rf"wmma_[fi]32_{_SHAPE}_(?P<type>f16|bf16|iu8|fp8)(?:_fp8)?_w32(?P<gfx12>_gfx12)?")
_MMA = re.compile(
    r"mma\.sync\.aligned\.m(?P<m>8|16)n(?P<n>8)k(?P<k>\d+)\.row\.col"
    r"\.(?P<sum>[fs]32|f64)\.(?P<type>f64|tf32|f16|bf16|s8|e4m3)\.(?P=type)\.(?P=sum)"
)
_DTYPES = {"iu8": "i8", "s8": "i8", "e4m3": "f8e4m3", "xf32": "tf32"}


@dataclass(frozen=True)
class Fragment:
    """One operand, spread over a wave."""

    rows: int
    columns: int
    items: int  # in each lane
    place: FragmentMap

    def transposed(self) -> "Fragment":
        return Fragment(self.columns, self.rows, self.items, lambda lane, item: self.place(lane, item)[::-1])


@dataclass(frozen=True)
class MatrixInstruction:
    name: str
    dtype: str
    lanes: int
    a: Fragment
    b: Fragment
    d: Fragment
    flushes_subnormals: bool = False

    @property
    def sum_bytes(self) -> int:
        return 8 if self.dtype == "f64" else 4


def find_instruction(name: str, target: Target) -> MatrixInstruction:
    """The instruction behind an AMD builtin (without its `__builtin_amdgcn_`) or a PTX opcode."""
    for pattern, define in ((_MFMA, _mfma), (_WMMA, _wmma), (_MMA, _mma_sync)):
        if match := pattern.fullmatch(name):
            # One builtin means whichever fp8 format the target has.
            own_fp8 = next((dtype for dtype in target.dtypes if dtype.startswith("f8")), "fp8")
            dtype = own_fp8 if match["type"] == "fp8" else _DTYPES.get(match["type"], match["type"])
            if dtype in ITEM_BYTES:
                return define(match, dtype, target)
    raise NotEmulated(f"the emulator does not know {name} on {target.name}")


def _mfma(match: re.Match[str], dtype: str, target: Target) -> MatrixInstruction:
    """CDNA guides, "General input and output layout": the lanes form groups of m, each with a run of k."""
    m, k = int(match["m"]), int(match["k"])
    groups = 64 // m
    run = k // groups
    a = Fragment(m, k, run, lambda lane, item: (lane % m, lane // m * run + item))
    d = Fragment(m, m, m // groups, lambda lane, item: ((item // 4 * groups + lane // m) * 4 + item % 4, lane % m))
    if dtype == "f64":  # its rows of D are dealt one at a time
        d = Fragment(m, m, m // groups, lambda lane, item: (item * groups + lane // m, lane % m))
    flushes = target.architecture == "gfx90a" and dtype in ("f16", "bf16")
    return MatrixInstruction(match[0], dtype, 64, a, a.transposed(), d, flushes)


def _wmma(match: re.Match[str], dtype: str, target: Target) -> MatrixInstruction:
    if match["gfx12"]:  # RDNA4: the half waves take turns along k, 8 bytes at a time
        run = 8 // ITEM_BYTES[dtype]
        a = Fragment(16, 16, 8, lambda lane, item: (lane % 16, (item // run * 2 + lane // 16) * run + item % run))
        d = Fragment(16, 16, 8, lambda lane, item: (lane // 16 * 8 + item, lane % 16))
    else:  # RDNA3: each half wave holds all of A and B, and every other row of D
        a = Fragment(16, 16, 16, lambda lane, item: (lane % 16, item))
        d = Fragment(16, 16, 8, lambda lane, item: (item * 2 + lane // 16, lane % 16))
    return MatrixInstruction(match[0], dtype, 32, a, a.transposed(), d)


def _mma_sync(match: re.Match[str], dtype: str, target: Target) -> MatrixInstruction:
    """PTX ISA, "Matrix fragments for mma.m16n8k16" and its kin: four lanes share a row, with a register of k each."""
    k, run = int(match["k"]), max(1, 4 // ITEM_BYTES[dtype])  # an f64 has a register of 64 bits
    if match["m"] == "8":  # one register of A and of B
        a = Fragment(8, k, run, lambda lane, item: (lane // 4, lane % 4 * run + item))
        d = Fragment(8, 8, 2, lambda lane, item: (lane // 4, lane % 4 * 2 + item))
        return MatrixInstruction(match[0], dtype, 32, a, a.transposed(), d)

    def depth(lane: int, item: int, register: int) -> int:
        return (register * 4 + lane % 4) * run + item % run

    a = Fragment(
        16, k, k // 2, lambda lane, item: (lane // 4 + item // run % 2 * 8, depth(lane, item, item // run // 2))
    )
    b = Fragment(k, 8, k // 4, lambda lane, item: (depth(lane, item, item // run), lane // 4))
    d = Fragment(16, 8, 4, lambda lane, item: (lane // 4 + item // 2 * 8, lane % 4 * 2 + item % 2))
    return MatrixInstruction(match[0], dtype, 32, a, b, d)
