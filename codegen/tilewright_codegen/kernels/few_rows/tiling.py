"""How a block's tile is dealt to waves and lanes.

A lane keeps the same columns of B all through k, and takes a run of k in each slice of a step. A sum does not depend on
which k an instruction takes for which, as long as A and B agree. So a lane multiplies its runs just as they lie in
memory, and B needs no shared memory.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from tilewright.dtypes import ITEMSIZE
from tilewright.weights import CODES, Code
from tilewright.weights.storage import LEAST_GROUP

from ...contract import Impossible, Request
from ...support.weight_pairs import PairWidening
from ...targets import Target
from ...targets.atoms import Atom, target_atoms

SUM_BYTES = 4
LOAD_BYTES = 16
#: The 16-bit elements of A that a lane loads at once, for a matrix instruction.
PIECE = 8
#: The outputs that a thread finishes together.
OUT_RUN = 4
_TYPES = ("f32", "f16", "bf16")
_FMA_COLUMNS = 4  # for a lane, so that each value of A that it reads feeds as many FMAs
_FMA_RUN = 4  # one read of A
_OTHER_REGISTERS = 36  # addresses, indices, and a slice's widened weights


class Load(NamedTuple):
    """One lane's access to B: so many columns by so many of k."""

    columns: int
    depth: int
    size: int

    @property
    def elements(self) -> int:
        return self.columns * self.depth


class Lanes(NamedTuple):
    """A wave's lanes along n and k, and the run of k that each takes at a time. RDNA3 has two lanes in each place."""

    n: int
    k: int
    k_is_fastest: bool
    run: int


@dataclass(frozen=True)
class Tiling:
    """Without an `atom`, each lane multiplies all rows by FMA."""

    target: Target
    dtype: str
    code: Code | None
    along_k: bool
    atom: Atom | None
    load: Load
    lanes: Lanes
    m: int
    n: int
    k: int
    waves_n: int
    waves_k: int
    group: int

    @property
    def threads(self) -> int:
        return self.waves_n * self.waves_k * self.target.wave_size

    @property
    def widening(self) -> PairWidening | None:
        return PairWidening(self.code, self.dtype, self.target) if self.code else None

    @property
    def columns(self) -> int:
        """Of a lane."""
        return self.n // (self.waves_n * self.lanes.n)

    @property
    def strands(self) -> int:
        """The runs of neighbouring columns in a lane. Each has an address of its own."""
        return self.columns // self.load.columns

    @property
    def wave_depth(self) -> int:
        return self.k // self.waves_k

    @property
    def slice_depth(self) -> int:
        return self.lanes.k * self.lanes.run

    @property
    def slices(self) -> int:
        return self.wave_depth // self.slice_depth

    @property
    def run_loads(self) -> int:
        return self.lanes.run // self.load.depth

    @property
    def step_loads(self) -> int:
        """Of B's elements or codes, for a thread."""
        return self.slices * self.strands * self.run_loads

    @property
    def spans(self) -> int:
        """The stretches of a wave's step that each have one scale."""
        return self.wave_depth // math.gcd(self.group, self.wave_depth) if self.code else 0

    @property
    def atom_columns(self) -> int:
        """Of a lane, in one instruction. B is the long side of `mma.sync`, where a lane has two."""
        return self.atom.m // self.lanes.n if self.atom else 1

    @property
    def atom_rows(self) -> int:
        return self.atom.n if self.atom else 1

    @property
    def pieces(self) -> int:
        """A lane's loads of A, for one atom's rows and one step."""
        return self.slices * self.lanes.run // PIECE

    @property
    def row_loads(self) -> int:
        """A thread's loads of A in a step: pieces, or for FMA single elements."""
        if self.atom:
            return self.m // self.atom_rows * self.pieces // self.waves_n
        return self.m * self.k // self.threads

    @property
    def shares_rows(self) -> bool:
        """Whether A passes through shared memory."""
        return self.waves_n > 1 or not self.atom

    @property
    def copies_rows(self) -> bool:
        """Whether it gets there without passing through registers."""
        return self.waves_n > 1 and self.atom is not None and self.target.kind == "cuda" and self.target.cp_async

    @property
    def row_load_bytes(self) -> int:
        return LOAD_BYTES if self.atom else SUM_BYTES

    @property
    def row_stage_bytes(self) -> int:
        return self.shares_rows * self.row_loads * self.threads * self.row_load_bytes

    @property
    def sums(self) -> int:
        """Of a lane."""
        return self.m * self.n // (self.waves_n * self.target.wave_size) if self.atom else self.m * self.columns

    @property
    def pitch(self) -> int:
        """Of the rows of sums in shared memory. The padding keeps the lanes that write together in different banks."""
        return self.n + OUT_RUN

    @property
    def turn_rows(self) -> int:
        """The rows whose sums pass through shared memory together: all, unless fewer blocks would then fit."""
        if self.atom and self._resident_blocks(self.m) < self._resident_blocks(self.atom_rows):
            return self.atom_rows
        return self.m

    @property
    def shared_bytes(self) -> int:
        return self._shared_bytes(self.turn_rows)

    @property
    def registers(self) -> int:
        """An estimate, for a thread."""
        step = self.step_loads * -(-self.load.size // 4)
        if self.code:
            step += self.spans * self.strands * (1 if self.code.has_byte_scales else 4 + self.code.is_integer)
        unscaled = self.sums if self.code and self.slices > self.spans else 0
        rows = self.row_loads * self.row_load_bytes // 4 * (2 - self.shares_rows - self.copies_rows)
        return self.sums + unscaled + 2 * step + rows + 8 * self.shares_rows + _OTHER_REGISTERS

    @property
    def resident_blocks(self) -> int:
        return self._resident_blocks(self.turn_rows)

    def _shared_bytes(self, turn_rows: int) -> int:
        return max(2 * self.row_stage_bytes, self.waves_k * turn_rows * self.pitch * SUM_BYTES)

    def _resident_blocks(self, turn_rows: int) -> int:
        size = self._shared_bytes(turn_rows)
        return self.target.resident_blocks(self.threads, self.registers, size) * (size <= self.target.shared_bytes)


def derive_tiling(request: Request) -> Tiling:
    _check_request(request)
    target, keys, code = request.target, request.tile, CODES.get(request.weight)
    threads, waves_n = keys.get("threads", 256), keys.get("waves_across", 1)
    _require_multiple("threads", threads, waves_n * target.wave_size, "threads", "waves_across")
    waves_k, along_k = threads // (waves_n * target.wave_size), request.layout[1] == "c"
    load = _load(request, code, along_k)
    atom = _atom(request, load)
    lanes = _atom_lanes(atom) if atom else _fma_lanes(target, keys["n"], waves_n, load, along_k)
    sizes = keys["m"], keys["n"], keys["k"], waves_n, waves_k, keys.get("group", LEAST_GROUP)
    tiling = Tiling(target, request.dtype, code, along_k, atom, load, lanes, *sizes)
    _check_shape(tiling, bool(request.form and request.form.gating))
    _check_resources(tiling)
    return tiling


def _check_request(request: Request) -> None:
    if not request.target.is_gpu:
        raise Impossible("the family lacks the target", f"few_rows is for GPUs, not for {request.target.name}")
    if request.op not in ("gemm", "grouped_gemm"):
        raise Impossible("the family lacks the operation", f"few_rows multiplies matrices, and has no {request.op}")
    if request.dtype not in _TYPES:
        raise Impossible("the family lacks the type", f"few_rows takes {', '.join(_TYPES)}, not {request.dtype}")
    if request.layout[0] != "r":
        raise Impossible("the family lacks the layout", "few_rows is built for a row-major A: layouts rrr and rcr")
    if "group" in request.tile and not request.weight:
        raise Impossible("a group needs a weight", "group is for quantised weights; give `weights` too", ("group",))
    if "only_unaligned" in request.tile and request.weight:
        raise Impossible("a weight is aligned", "only_unaligned is for a dense B", ("only_unaligned",))


def _load(request: Request, code: Code | None, along_k: bool) -> Load:
    size = ITEMSIZE[request.dtype]
    vector = request.tile.get("vector", LOAD_BYTES // size)
    if vector * size > LOAD_BYTES or (code and vector * size < LOAD_BYTES):
        message = f"vector: {vector} does not suit {request.weight or request.dtype}; leave the key out"
        raise Impossible("the vector does not suit the type", message, ("vector",))
    if code:
        return Load(LOAD_BYTES // 4, code.per_word, LOAD_BYTES)
    return Load(1, vector, vector * size) if along_k else Load(vector, 1, vector * size)


def _atom(request: Request, load: Load) -> Atom | None:
    """The first with 16 rows. They take 16-bit elements in pairs, so single ones go to FMA, like f32."""
    takes_pairs = ITEMSIZE[request.dtype] == 2 and load.size > 2
    atoms = (each for each in target_atoms(request.target, request.dtype) if each.kind != "fma" and each.m == 16)
    atom = next(atoms, None) if takes_pairs else None
    if not atom and (request.weight or request.op != "gemm"):
        message = (
            "few_rows takes quantised weights and groups only on a matrix instruction for f16 or bf16, with vectors. "
            f"{request.target.name} has none for this tile of {request.dtype}"
        )
        raise Impossible("no matrix instruction", message)
    return atom


def _atom_lanes(atom: Atom) -> Lanes:
    depth = atom.b[1].size
    return Lanes(atom.n, atom.k // depth, atom.kind == "mma", max(depth, PIECE))


def _fma_lanes(target: Target, n: int, waves_n: int, load: Load, along_k: bool) -> Lanes:
    across = waves_n * max(_FMA_COLUMNS, load.columns)
    if n % across or target.wave_size % (n // across):
        message = f"n: {n} is not {across} columns times a power of two up to {target.wave_size}"
        raise Impossible("the lanes do not divide the tile", message, ("n", "waves_across"))
    return Lanes(n // across, target.wave_size * across // n, along_k, load.depth if along_k else _FMA_RUN)


def _check_shape(tiling: Tiling, is_gated: bool) -> None:
    across = tiling.waves_n * tiling.lanes.n * max(tiling.load.columns, tiling.atom_columns)
    _require_multiple("m", tiling.m, tiling.atom_rows, "m")
    _require_multiple("n", tiling.n, math.lcm(across, max(OUT_RUN, tiling.load.columns) << is_gated), "n")
    _require_multiple("k", tiling.k, tiling.waves_k * tiling.slice_depth, "k", "threads")
    whole, share = (tiling.pieces, tiling.row_loads) if tiling.atom else (tiling.k, tiling.threads)
    total = tiling.m // tiling.atom_rows * whole
    if total % (tiling.waves_n if tiling.atom else share) or (whole % share and share % whole):
        message = f"a step's {tiling.m}x{tiling.k} elements of A cannot be dealt evenly to {tiling.threads} threads"
        raise Impossible("the threads do not divide A", message, ("k", "m", "threads", "waves_across"))


def _check_resources(tiling: Tiling) -> None:
    target, keys = tiling.target, ("k", "n", "m", "threads")
    if tiling.shared_bytes > target.shared_bytes:
        message = f"it needs {tiling.shared_bytes:,} bytes of shared memory; {target.name} has {target.shared_bytes:,}"
        raise Impossible("too much shared memory", message, keys)
    if tiling.registers > min(target.max_registers, 256) or not tiling.resident_blocks:
        message = f"{tiling.threads} threads of about {tiling.registers} registers each are too many for {target.name}"
        raise Impossible("too many registers", message, keys)


def _require_multiple(name: str, size: int, multiple: int, *keys: str) -> None:
    if size % multiple:
        raise Impossible("the waves do not divide the tile", f"{name}: {size} is not a multiple of {multiple}", keys)
