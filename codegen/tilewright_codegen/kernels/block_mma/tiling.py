"""Derives every parameter of a block from the keys that a spec gives, or says which rule they break."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from tilewright.dtypes import DTYPES, ITEMSIZE

from ...contract import Impossible, Request
from ...support.block_scales import wants_block_scales
from ...targets import Target
from ...targets.atoms import Atom, target_atoms
from .operand import LINE_BYTES, WIDEST_BYTES, Access, Deal, Operand, lane_run
from .pipeline_rules import direct_operand, moves_its_sums, pipeline_registers, pipelined_stages
from .shuffle import Shuffle

PIPELINES = ("plain", "interleaved", "direct")

_WIDEST_OUT = 8  # each further element is another copy of the epilogue to compile
_SPARE_REGISTERS = 28  # addresses, counters and temporaries
_SCALE_REGISTERS = 16  # where the next scales lie, an atom's scales, and its unscaled sums
_SM_86_SHARED_BYTES = 99 * 1024


@dataclass(frozen=True)
class Tiling:
    """How one block computes its tile."""

    a: Operand
    b: Operand
    shuffle: Shuffle
    stages: int
    registers: int  # an estimate, for a thread
    pipeline: str = "plain"
    scale_bytes: int = 0  # of a stage

    @property
    def is_pipelined(self) -> bool:
        return self.pipeline != "plain"

    @property
    def atom(self) -> Atom:
        return self.a.atom

    @property
    def threads(self) -> int:
        return self.a.threads

    @property
    def stage_bytes(self) -> int:
        return (self.a.size + self.b.size) * self.a.element_bytes + self.scale_bytes

    @property
    def shared_bytes(self) -> int:
        return max(self.stages * self.stage_bytes, self.shuffle.bytes)

    @property
    def ahead(self) -> int:
        """How many steps a fetch runs ahead of the multiplication."""
        return max(1, self.stages - 1)

    @property
    def register_limit(self) -> int:
        """The most that a thread can have, on the SIMD that gets the most of the block's waves."""
        target, across = self.a.target, self.a.target.simds * self.atom.lanes
        return min(target.max_registers, target.unit_registers // (across * -(-self.threads // across)))

    @property
    def slice_registers(self) -> int:
        return -(-(self.a.fragment_bytes + self.b.fragment_bytes) // 4)

    @property
    def resident_blocks(self) -> int:
        return self.a.target.resident_blocks(self.threads, self.registers, self.shared_bytes)


def is_pipelined(keys: Mapping[str, Any]) -> bool:
    return bool(keys.get("pipeline", "plain") != "plain")


def default_vector(dtype: str) -> int:
    return WIDEST_BYTES // ITEMSIZE[dtype]


def out_vector(out_dtype: str, vector: int) -> int:
    return min(vector, default_vector(out_dtype), _WIDEST_OUT)


def derive_tiling(request: Request, a: Access, b: Access, out: int) -> Tiling:
    """The best arrangement of waves and atoms that works. If none does, raises what is wrong with the best."""
    target, dtype, keys = request.target, request.dtype, request.tile
    failures, crowded = [], []
    # Decoding more depths a step costs time, but a thread then keeps fewer outer places in registers.
    accesses = dict.fromkeys([(a, b), (replace(a, decodes_depth=False), replace(b, decodes_depth=False))])
    for (atom, waves), (of_a, of_b) in itertools.product(_arrangements(request), accesses):
        try:
            tiling = _tiling(target, dtype, keys, atom, waves, of_a, of_b, out)
        except Impossible as failure:
            failures.append(failure)
            continue
        if tiling.registers <= tiling.register_limit:
            return tiling
        # Only a tile that would not fit even with its waves spread evenly over the SIMDs is refused.
        limit = min(target.max_registers, target.unit_registers // max(tiling.threads, target.simds * atom.lanes))
        if tiling.registers <= limit + _SPARE_REGISTERS * (target.kind == "cuda"):
            crowded.append(tiling)  # it will spill a little, which beats refusing the tile
        message = f"tile {_shape(keys)} on {tiling.threads} threads needs about {tiling.registers} registers a thread"
        failures.append(Impossible("too many registers", f"{message}; there are {limit}", ("threads", "m", "n", "k")))
    if not crowded:
        raise failures[0]
    return crowded[0]


def _arrangements(request: Request) -> list[tuple[Atom, tuple[int, int]]]:
    """Each atom and grid of waves that agrees with the keys, the best first."""
    target, dtype, keys = request.target, request.dtype, request.tile
    m, n, atoms = keys["m"], keys["n"], _fitting_atoms(target, request.arithmetic, keys)
    found = [
        (atom, (waves_m, waves_n))
        for atom in atoms
        for waves_m in _divisors(m // atom.m)
        for waves_n in _divisors(n // atom.n)
        if waves_m * waves_n * atom.lanes <= target.max_threads
    ]
    readings: dict[str, Callable[[Atom, tuple[int, int]], int | str]] = {
        "threads": lambda atom, waves: waves[0] * waves[1] * atom.lanes,
        "atoms_per_wave": lambda atom, waves: f"{m // atom.m // waves[0]}x{n // atom.n // waves[1]}",
    }
    for key, read in readings.items():
        offered = [read(*each) for each in found]
        if key in keys and keys[key] not in offered:
            choices = ", ".join(map(str, sorted(set(offered))))
            message = f"{key}: {keys[key]} does not share a {m}x{n} tile evenly among waves; it can be {choices}"
            raise Impossible("the waves do not divide the tile", message, (key, "m", "n"))
        found = [each for each, value in zip(found, offered, strict=True) if value == keys.get(key, value)]

    # Four waves, one for each SIMD, unless a thread would then hold too many sums.
    most_sums = (64 if atoms[0].kind in ("fma", "wmma") else 128) // _sum_words(dtype)
    wanted_waves = max(4, m * n / (most_sums * target.wave_size))
    if is_pipelined(keys):
        wanted_waves = 4  # the loop hides its own latencies, and large waves read the least from LDS
    elif atoms[0].kind == "mfma" and _wants_eight_waves(target, dtype, keys):
        wanted_waves = max(8, wanted_waves)

    def badness(arrangement: tuple[Atom, tuple[int, int]]) -> tuple[float, ...]:
        atom, (waves_m, waves_n) = arrangement
        waves = waves_m * waves_n
        fragments = m // waves_m // atom.m * atom.a[1].size + n // waves_n // atom.n * atom.b[1].size
        shuffles_sums = is_pipelined(keys) and moves_its_sums(atom, m * n // (waves * atom.lanes))
        return waves % 4 != 0, abs(math.log(waves / wanted_waves)), shuffles_sums, atoms.index(atom), fragments

    return sorted(found, key=badness)


def _wants_eight_waves(target: Target, dtype: str, keys: Mapping[str, Any]) -> bool:
    """A block that leaves no LDS for another brings each SIMD its second wave, if its loads stay as wide."""
    pair_of_loads = 8 * target.wave_size * 2 * WIDEST_BYTES
    stays_wide = not any(keys[axis] * keys["k"] * ITEMSIZE[dtype] % pair_of_loads for axis in "mn")
    return stays_wide and 2 * keys.get("stages", 1) * _stage_bytes(dtype, keys) > target.unit_shared_bytes


def _fitting_atoms(target: Target, dtype: str, keys: Mapping[str, Any]) -> list[Atom]:
    atoms = target_atoms(target, dtype)
    if not atoms:
        raise Impossible("the target lacks the type", f"block_mma has no {dtype} instruction on {target.name}")
    named = [atom for atom in atoms if atom.shape == keys.get("atom", atom.shape)]
    if not named:
        shapes = ", ".join(atom.shape for atom in atoms)
        message = f"{target.name} has no {keys['atom']} atom for {dtype}; it has {shapes}"
        raise Impossible("the target lacks the atom", message, ("atom",))
    fitting = [atom for atom in named if not any(keys[axis] % getattr(atom, axis) for axis in "mnk")]
    if not fitting:
        misfits = min(([axis for axis in "mnk" if keys[axis] % getattr(atom, axis)] for atom in named), key=len)
        shapes = " or ".join(atom.shape for atom in named)
        message = f"tile {_shape(keys)} is not a multiple of {target.name}'s {dtype} atom, {shapes}"
        raise Impossible("the atom does not divide the tile", message, tuple(misfits))
    return fitting


def _tiling(
    target: Target,
    dtype: str,
    keys: Mapping[str, Any],
    atom: Atom,
    waves: tuple[int, int],
    a: Access,
    b: Access,
    out: int,
) -> Tiling:
    threads = waves[0] * waves[1] * atom.lanes
    stage_bytes = _stage_bytes(dtype, keys)
    pipeline = keys.get("pipeline", "plain")
    operands = [
        (direct_operand if pipeline == "direct" else _operand)(name, target, dtype, keys, atom, threads, along, access)
        for name, along, access in (("a", waves[0], a), ("b", waves[1], b))
    ]
    stages = pipelined_stages(keys, *operands) if is_pipelined(keys) else keys.get("stages")
    stages = stages or _default_stages(target, stage_bytes, any(each.is_async for each in operands))
    if stages * stage_bytes > target.shared_bytes:
        memory = "LDS" if target.kind == "hip" else "shared memory"
        message = (
            f"tile {_shape(keys)} needs {stages * stage_bytes:,} bytes of {memory} for "
            f"{'one stage' if stages == 1 else f'{stages} stages'}; {target.name} has {target.shared_bytes:,}"
        )
        raise Impossible("too much shared memory", message, ("k", "stages", "m", "n"))
    if stages == 1:
        operands = [replace(each, is_async=False) for each in operands]

    sums = keys["m"] * keys["n"] // threads * _sum_words(dtype)
    registers = sums + _SPARE_REGISTERS
    for operand, access in zip(operands, (a, b), strict=True):
        in_flight = 0 if operand.is_async else operand.outers * operand.depths * -(-operand.vector_bytes // 4)
        registers += in_flight + -(-operand.fragment_bytes // 4) + operand.outers * access.place_registers
    if is_pipelined(keys):
        registers += pipeline_registers(*operands)
    if wants_block_scales(keys):  # a whole step's fragments may be in flight at once
        registers += _SCALE_REGISTERS + sum((each.slices - 1) * each.fragment_bytes // 4 for each in operands)
    if target.separate_accumulators:  # the fuller of two files counts
        registers = max(registers - sums, sums + _SPARE_REGISTERS)

    shuffles = [
        Shuffle(target, atom, waves, (atoms_m, atoms_n), math.gcd(out, atom.n), DTYPES[dtype].sum_size)
        for atoms_n in _divisors(operands[1].atoms)
        for atoms_m in _divisors(operands[0].atoms)
    ]
    if shuffles[0].bytes > target.shared_bytes:
        message = f"{threads} threads need {shuffles[0].bytes:,} bytes of shared memory for the output"
        raise Impossible("too much shared memory", f"{message}; there are {target.shared_bytes:,}", ("threads",))
    fitting = [each for each in shuffles if each.bytes <= stages * stage_bytes]
    shuffle = _shared((fitting or shuffles[:1])[-1])
    return Tiling(_shared(operands[0]), _shared(operands[1]), shuffle, stages, registers, pipeline, _scale_bytes(keys))


@lru_cache(512)
def _shared(part: Any) -> Any:
    """The first of equal parts, so that a sweep searches for each swizzle once."""
    return part


def _sum_words(dtype: str) -> int:
    return DTYPES[dtype].sum_size // 4


def _stage_bytes(dtype: str, keys: Mapping[str, Any]) -> int:
    elements: int = (keys["m"] + keys["n"]) * keys["k"]
    return elements * ITEMSIZE[dtype] + _scale_bytes(keys)


def _scale_bytes(keys: Mapping[str, Any]) -> int:
    """Whole lines, so that every stage meets the banks alike."""
    size: int = (keys["m"] + keys["n"]) * ITEMSIZE["f32"]
    return -(-size // LINE_BYTES) * LINE_BYTES * wants_block_scales(keys)


def _default_stages(target: Target, stage_bytes: int, is_async: bool) -> int:
    """On AMD one stage, so that more blocks fit. Copies that bypass registers go as deep as two blocks allow."""
    if target.kind == "hip":
        return 1
    deepest = min(target.unit_shared_bytes // 2, _SM_86_SHARED_BYTES) // stage_bytes if is_async else 2
    return max(1, min(max(2, deepest), 4, target.shared_bytes // stage_bytes))


def _operand(
    name: str, target: Target, dtype: str, keys: Mapping[str, Any], atom: Atom, threads: int, waves: int, access: Access
) -> Operand:
    size, extent, depth, pack_key = ITEMSIZE[dtype], keys["m" if name == "a" else "n"], keys["k"], f"k_pack_{name}"
    deals = list(_deals(extent, depth, threads, size, access))
    if not deals:
        message = f"{threads} threads cannot share the {extent}x{depth} elements of {name.upper()}'s tile evenly"
        raise Impossible("the threads do not divide the tile", message, ("k", "threads"))
    k_pack = keys.get(pack_key)
    if k_pack and depth % k_pack:
        raise Impossible("k_pack does not divide k", f"{pack_key}: {k_pack} does not divide k: {depth}", (pack_key,))
    # FMA lanes read along the outer axis; ldmatrix transposes 16-bit elements; a word needs no packing.
    if not k_pack and atom.kind == "fma":
        k_pack = atom.k
    elif not k_pack and not access.along_k and (size >= 4 or (size == 2 and atom.kind == "mma")):
        k_pack = 1
    if not access.along_k and k_pack != 1:
        # A transposing write should fill whole words, if need be from shorter chunks.
        deals = [deal for deal in deals if depth // deal.down * size % 4 == 0] or deals
    deal = deals[0]
    if not k_pack and atom.kind == "mma":
        k_pack = math.gcd(depth, LINE_BYTES // size)
    elif not k_pack:
        run = lane_run(atom, size, depth)  # a longer pack would leave banks idle
        k_pack = math.gcd(depth if access.along_k else depth // deal.down, default_vector(dtype), run)
    vector = min(access.vector, deal.chunk)
    stays_whole = k_pack % vector == 0 if access.along_k else k_pack == 1
    is_async = target.kind == "cuda" and target.cp_async and vector * size >= 4 and stays_whole
    is_async = is_async and not access.widened_run
    return Operand(name, target, atom, size, extent, depth, access.along_k, waves, deal, vector, k_pack, is_async)


def _deals(extent: int, depth: int, threads: int, size: int, access: Access) -> Iterator[Deal]:
    """The ways to share a tile evenly, the best first: long chunks, then long rows of threads.

    Where each depth must be decoded, a thread should have few: short chunks, and rows of only a cache line.
    """
    contiguous, lines = (depth, extent) if access.along_k else (extent, depth)
    longest = max(access.vector, 4 // size) if access.decodes_depth else WIDEST_BYTES // size
    for chunk in reversed(_divisors(math.gcd(contiguous, access.widened_run or longest))):
        if access.widened_run and chunk < access.vector:
            return
        rows = _divisors(math.gcd(contiguous // chunk, threads))[::-1]
        if access.decodes_depth and not access.along_k:
            rows = [across for across in rows[::-1] if across * chunk * size >= LINE_BYTES] or rows
        else:
            rows = rows[:1]
        yield from (Deal(chunk, across, threads // across) for across in rows if lines % (threads // across) == 0)


def _divisors(number: int) -> list[int]:
    return [each for each in range(1, number + 1) if number % each == 0]


def _shape(keys: Mapping[str, Any]) -> str:
    return "x".join(str(keys[axis]) for axis in "mnk")
