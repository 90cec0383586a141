"""What the pipelined main loops ask of a request and of its tile, and how `direct` lays an operand out."""

import math
from collections.abc import Mapping
from typing import Any

from tilewright.dtypes import ITEMSIZE

from ...contract import Impossible, Request
from ...targets import Target
from ...targets.atoms import Atom, target_atoms
from .operand import LINE_BYTES, WIDEST_BYTES, Access, Deal, Operand

_STAGES = {"interleaved": 1, "direct": 2}
_ACCUMULATORS = 256  # registers of a thread
_MOST_LOADS = 31  # of a thread in a step: AMD counts 63 in flight, and two steps are


def check_request(request: Request, wide: bool) -> None:
    target, name = request.target, f"pipeline: {request.tile['pipeline']}"
    if not any(atom.kind == "mfma" for atom in target_atoms(target, request.arithmetic)):
        message = f"{name} needs CDNA's matrix instructions, and {target.name} has none for {request.dtype}"
        raise Impossible("the target lacks the pipeline", message, ("pipeline",))
    if request.tile["pipeline"] == "direct" and not target.loads_to_shared:
        message = f"{name} needs 16-byte loads straight to LDS, which {target.name} lacks"
        raise Impossible("the target lacks the pipeline", message, ("pipeline",))
    if request.form and request.form.gating == "halves":
        message = f"{name} loads B from one matrix, and a gate in halves has two; `gating: pairs` works"
        raise Impossible("the pipeline lacks the gating", message, ("pipeline",))
    if wide:
        raise Impossible("the pipeline needs 32-bit offsets", f"{name} needs 32-bit offsets", ("index_bits",))
    if request.layout == "nchw" or request.specialization == "odd_c":
        message = f"{name} loads vectors of channels; with `repack: true`, its `nhwc` `default` form takes the rest"
        raise Impossible("the pipeline needs vectors of channels", message, ("pipeline",))


def pipelined_stages(keys: Mapping[str, Any], a: Operand, b: Operand) -> int:
    """The stages of LDS, if the loop can take these operands."""
    name, stages = f"pipeline: {keys['pipeline']}", _STAGES[keys["pipeline"]]
    if keys.get("stages", stages) != stages:
        message = f"{name} has stages: {stages}, not {keys['stages']}"
        raise Impossible("the pipeline fixes the stages", message, ("stages",))
    if a.slices < 2:
        message = f"{name} reads one slice of k while it multiplies another, and k: {a.depth} is a single slice"
        raise Impossible("the step is too shallow for the pipeline", message, ("k",))
    if a.loads + b.loads > _MOST_LOADS:
        message = f"{name} would give a thread {a.loads + b.loads} loads in a step; the limit is {_MOST_LOADS}"
        raise Impossible("too many loads for the pipeline", message, ("vector", "k", "threads", "m", "n"))
    if (sums := a.extent * b.extent // a.threads) * (2 if a.element_bytes == 8 else 1) > _ACCUMULATORS:
        message = f"{name} would give a thread {sums} sums; it has {_ACCUMULATORS} accumulator registers"
        raise Impossible("too many registers", message, ("threads", "m", "n"))
    return stages


def pipeline_registers(a: Operand, b: Operand) -> int:
    """What a thread needs beyond the plain loop's: the fragments of a whole step, and an offset for each load."""
    later_slices = (a.fragment_bytes + b.fragment_bytes) * (a.slices - 1)
    spent = a.fragment_bytes // 2  # of the first slice, by the time that the last is read
    return (later_slices - spent) // 4 + sum(x.loads - x.outers for x in (a, b))


def moves_its_sums(atom: Atom, sums: int) -> bool:
    """Whether clang would copy sums about in the loop: it works small atoms out of place, and needs room for it."""
    return sums >= _ACCUMULATORS and atom.d[1].size <= 4


def direct_operand(
    name: str, target: Target, dtype: str, keys: Mapping[str, Any], atom: Atom, threads: int, waves: int, access: Access
) -> Operand:
    """An operand that lies in LDS as it does in global memory, in rows of a cache line."""
    size, extent, depth = ITEMSIZE[dtype], keys["m" if name == "a" else "n"], keys["k"]
    if access.vector * size != WIDEST_BYTES:
        message = f"pipeline: direct loads {WIDEST_BYTES} bytes at a time, not {access.vector * size}"
        raise Impossible("the vector is too narrow for the pipeline", message, ("vector", "pipeline"))
    if size == 1 and not access.along_k:
        message = f"pipeline: direct needs {name.upper()} contiguous in k for {dtype}"
        raise Impossible("the pipeline cannot transpose the type", message, ("pipeline",))
    contiguous, rows = (depth, extent) if access.along_k else (extent, depth)
    row = math.gcd(contiguous, LINE_BYTES // size)
    across = row // access.vector
    if row % access.vector or rows % (threads // across):
        message = f"{threads} threads cannot share the {extent}x{depth} elements of {name.upper()}'s tile evenly"
        raise Impossible("the threads do not divide the tile", message, ("k", "threads", "m", "n"))
    k_pack, key = row if access.along_k else 1, f"k_pack_{name}"
    if keys.get(key, k_pack) != k_pack:
        message = f"pipeline: direct has {key}: {k_pack} in this layout, not {keys[key]}"
        raise Impossible("the pipeline fixes k_pack", message, (key,))
    deal = Deal(access.vector, across, threads // across)
    return Operand(name, target, atom, size, extent, depth, access.along_k, waves, deal, access.vector, k_pack, True)
