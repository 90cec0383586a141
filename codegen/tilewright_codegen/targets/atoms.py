"""Matrix atoms: one record for each instruction, with its shape, types, and which lane holds which element."""

import functools
from dataclasses import dataclass
from typing import Literal

from tilewright.dtypes import ITEMSIZE, TF32

from ..layout import Layout, LayoutError, prove_covers, tabulate
from .target import Target

__all__ = ["Atom", "all_atoms", "target_atoms"]


@dataclass(frozen=True)
class Atom:
    """D = A B + D for one wave. Each layout maps (lane, value) to an element; values are in register order."""

    name: str  # as a target's data file lists it
    kind: Literal["mfma", "wmma", "mma", "fma"]
    dtypes: tuple[str, ...]  # `tf32` takes f32 inputs, and reads only their upper 19 bits
    m: int
    n: int
    k: int
    a: Layout  # to row + m * depth
    b: Layout  # to column + n * depth
    d: Layout  # to row + m * column
    operand_type: str = ""  # the scalar that the compiler's builtin takes vectors of
    short_sums: bool = False  # whether it may keep fewer bits of a sum than f32 has

    def __post_init__(self) -> None:
        for name, size in ("a", self.m * self.k), ("b", self.n * self.k), ("d", self.m * self.n):
            layout: Layout = getattr(self, name)
            lanes, values = layout
            try:
                # An operand may stand in several lanes; a sum has one owner.
                copies = 1 if name == "d" else max(1, layout.size // size)
                prove_covers(tabulate(layout, self.lanes, values.size), size, copies)
            except LayoutError as error:
                raise LayoutError(f"{self.name}, matrix {name.upper()} on {lanes.size} lanes: {error}") from None

    @property
    def lanes(self) -> int:
        return self.d[0].size

    @property
    def shape(self) -> str:
        """As a spec's `atom` key writes it."""
        return f"{self.m}x{self.n}x{self.k}"


def _mfma(name: str, dtypes: str, size: int, k: int, operand_type: str) -> Atom:
    """CDNA: each group of `size` lanes holds a run of k, and the groups take turns at four rows of D; one in f64."""
    groups, rows = 64 // size, 1 if dtypes == "f64" else 4
    run = k // groups
    operand = Layout(((size, groups), run), ((1, size * run), size))
    sums = Layout(((size, groups), (rows, size // (rows * groups))), ((size, rows), (1, rows * groups)))
    return Atom(name, "mfma", tuple(dtypes.split()), size, size, k, operand, operand, sums, operand_type)


def _rdna3_wmma(name: str, dtype: str, operand_type: str) -> Atom:
    """Both halves of the wave hold all of A and B, and alternate rows of D."""
    operand = Layout(((16, 2), 16), ((1, 0), 16))
    return Atom(name, "wmma", (dtype,), 16, 16, 16, operand, operand, Layout(((16, 2), 8), ((16, 1), 2)), operand_type)


def _rdna4_wmma(name: str, dtype: str, operand_type: str) -> Atom:
    """The halves of the wave take turns at 8 bytes of k, and hold eight rows of D each."""
    run = 8 // ITEMSIZE[dtype]
    operand = Layout(((16, 2), (run, 8 // run)), ((1, 16 * run), (16, 32 * run)))
    return Atom(name, "wmma", (dtype,), 16, 16, 16, operand, operand, Layout(((16, 2), 8), ((16, 8), 1)), operand_type)


def _mma(name: str, dtype: str, m: int, k: int, short_sums: bool = False) -> Atom:
    """`mma.sync`: a register holds four bytes of k, and four lanes share a row. Further ones go down, then along k."""
    run = 1 if dtype in (TF32, "f64") else 4 // ITEMSIZE[dtype]
    down, along = m // 8, k // (4 * run)
    a = Layout(((4, 8), (run, down, along)), ((m * run, 1), (m, 8, 4 * m * run)))
    b = Layout(((4, 8), (run, along)), ((8 * run, 1), (8, 32 * run)))
    d = Layout(((4, 8), (2, down)), ((2 * m, 1), (m, 8)))
    return Atom(name, "mma", (dtype,), m, 8, k, a, b, d, short_sums=short_sums)


def _fma(lanes_m: int, lanes_n: int, side: int) -> Atom:
    """No matrix unit: each lane adds the outer product of `side` rows and `side` columns."""
    m, n, lanes = lanes_m * side, lanes_n * side, (lanes_n, lanes_m)
    a = Layout((lanes, side), ((0, side), 1))
    b = Layout((lanes, side), ((side, 0), 1))
    d = Layout((lanes, (side, side)), ((m * side, side), (m, 1)))
    dtypes = "f32", "f16", "bf16", "i8", *["f64"] * (side == 2)  # a lane's side of an atom is at most one read
    return Atom(f"fma_{m}x{n}x1", "fma", dtypes, m, n, 1, a, b, d)


def _dot(builtin: str, dtype: str, side: int, operand_type: str) -> Atom:
    """As `_fma` for 32 lanes, but each row and column is a word of k, which one instruction multiplies and sums."""
    plain, k = _fma(4, 8, side), 4 // ITEMSIZE[dtype]
    a = Layout(((8, 4), (k, side)), ((0, side), (plain.m, 1)))
    b = Layout(((8, 4), (k, side)), ((side, 0), (plain.n, 1)))
    return Atom(f"{builtin}_{plain.m}x{plain.n}x{k}", "fma", (dtype,), plain.m, plain.n, k, a, b, plain.d, operand_type)


@functools.cache
def all_atoms() -> dict[str, Atom]:
    """By name: for AMD the builtin without `__builtin_amdgcn_`, for NVIDIA what follows `mma.sync.aligned.`.

    A builtin that each lane runs alone is followed by the shape that the wave makes of it.
    """
    atoms = [
        _mfma("mfma_f32_32x32x2f32", "f32", 32, 2, "f32"),
        _mfma("mfma_f32_16x16x4f32", "f32", 16, 4, "f32"),
        _mfma("mfma_f64_16x16x4f64", "f64", 16, 4, "f64"),
        _mfma("mfma_f32_16x16x8_xf32", TF32, 16, 8, "f32"),
        _mfma("mfma_f32_32x32x4_xf32", TF32, 32, 4, "f32"),
        _mfma("mfma_f32_32x32x8f16", "f16", 32, 8, "_Float16"),
        _mfma("mfma_f32_16x16x16f16", "f16", 16, 16, "_Float16"),
        _mfma("mfma_f32_32x32x8bf16_1k", "bf16", 32, 8, "i16"),
        _mfma("mfma_f32_16x16x16bf16_1k", "bf16", 16, 16, "i16"),
        _mfma("mfma_f32_32x32x4bf16", "bf16", 32, 4, "i16"),
        _mfma("mfma_f32_16x16x8bf16", "bf16", 16, 8, "i16"),
        _mfma("mfma_i32_32x32x8i8", "i8", 32, 8, "i32"),
        _mfma("mfma_i32_16x16x16i8", "i8", 16, 16, "i32"),
        _mfma("mfma_i32_32x32x16_i8", "i8", 32, 16, "i64"),
        _mfma("mfma_i32_16x16x32_i8", "i8", 16, 32, "i64"),
        # One builtin, whose format is the target's.
        _mfma("mfma_f32_32x32x16_fp8_fp8", "f8e4m3 f8e4m3fnuz", 32, 16, "i64"),
        _mfma("mfma_f32_16x16x32_fp8_fp8", "f8e4m3 f8e4m3fnuz", 16, 32, "i64"),
        _mfma("mfma_f32_32x32x16_f16", "f16", 32, 16, "_Float16"),
        _mfma("mfma_f32_16x16x32_f16", "f16", 16, 32, "_Float16"),
        _mfma("mfma_f32_32x32x16_bf16", "bf16", 32, 16, "__bf16"),
        _mfma("mfma_f32_16x16x32_bf16", "bf16", 16, 32, "__bf16"),
        _mfma("mfma_i32_32x32x32_i8", "i8", 32, 32, "i32"),
        _mfma("mfma_i32_16x16x64_i8", "i8", 16, 64, "i32"),
        _rdna3_wmma("wmma_f32_16x16x16_f16_w32", "f16", "_Float16"),
        _rdna3_wmma("wmma_f32_16x16x16_bf16_w32", "bf16", "i16"),
        _rdna3_wmma("wmma_i32_16x16x16_iu8_w32", "i8", "i32"),
        _rdna4_wmma("wmma_f32_16x16x16_f16_w32_gfx12", "f16", "_Float16"),
        _rdna4_wmma("wmma_f32_16x16x16_bf16_w32_gfx12", "bf16", "i16"),
        _rdna4_wmma("wmma_i32_16x16x16_iu8_w32_gfx12", "i8", "i32"),
        _rdna4_wmma("wmma_f32_16x16x16_fp8_fp8_w32_gfx12", "f8e4m3", "i32"),
        _mma("m16n8k16.row.col.f32.f16.f16.f32", "f16", 16, 16),
        _mma("m16n8k16.row.col.f32.bf16.bf16.f32", "bf16", 16, 16),
        _mma("m16n8k32.row.col.s32.s8.s8.s32", "i8", 16, 32),
        _mma("m16n8k8.row.col.f32.f16.f16.f32", "f16", 16, 8),
        _mma("m8n8k16.row.col.s32.s8.s8.s32", "i8", 8, 16),
        _mma("m16n8k8.row.col.f32.tf32.tf32.f32", TF32, 16, 8),
        _mma("m8n8k4.row.col.f64.f64.f64.f64", "f64", 8, 4),
        *(_mma(f"m16n8k{k}.row.col.f64.f64.f64.f64", "f64", 16, k) for k in (4, 8, 16)),
        # Ada truncates these sums to 14 bits: thu-ml/SageAttention issue 287.
        _mma("m16n8k32.row.col.f32.e4m3.e4m3.f32", "f8e4m3", 16, 32, short_sums=True),
        *(_dot("fdot2", "f16", side, "_Float16") for side in (4, 2)),
        *(_dot("sdot4", "i8", side, "i32") for side in (4, 2)),
        _fma(8, 8, 4),
        _fma(8, 8, 2),
        _fma(4, 8, 4),
        _fma(4, 8, 2),
    ]
    return {atom.name: atom for atom in atoms}


def target_atoms(target: Target, dtype: str) -> list[Atom]:
    """The target's atoms for a type or for TF32, the preferred first: its matrix instructions, or else plain FMA."""
    if dtype not in target.peak:
        return []
    listed = [all_atoms()[name] for name in target.atoms]
    plain = [atom for atom in all_atoms().values() if atom.k == 1 and atom.lanes == target.wave_size]
    return [atom for atom in listed if dtype in atom.dtypes] or [atom for atom in plain if dtype in atom.dtypes]
