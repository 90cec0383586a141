"""Derive a whole kernel configuration from a spec's tile, or say why there is none."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tilewright.dtypes import ITEMSIZE
from tilewright.weights import Code
from tilewright.weights.storage import LEAST_GROUP

from ...contract import Impossible
from ...epilogue import Epilogue
from ...support.block_scales import wants_block_scales
from ...support.limbs import LIMB_TYPE, LIMBS
from ...targets import Target
from .panels import INSTRUCTION_K_BYTES, Operand, aligned
from .tile import MAX_STAGES, SLAB, Tile

MAX_BOX = 256
_MAX_SUMS = 192  # Of a thread's 232 registers.
_PROMOTION_DEPTH = 128
_LIMB_DEPTH = 64
_WORD_BYTES = 4
_ROW_LANES = 4  # that share a row of sums, and can each hold one step's scale


def derive_tile(
    keys: Mapping[str, Any],
    epilogue: Epilogue,
    target: Target,
    k_major: tuple[bool, bool],
    *,
    is_cramped: bool = False,
    code: Code | None = None,
) -> Tile:
    """Complete a spec's tile. `k_major` says of A and of B whether k is its contiguous axis."""
    size, has_limbs = ITEMSIZE[epilogue.dtype], keys.get("limbs", False)
    is_tf32 = epilogue.dtype == "f32" and not has_limbs
    a = Operand("a", keys["m"], keys["k"], size, k_major[0], is_tf32=is_tf32)
    b = Operand("b", keys["n"], keys["k"], size, k_major[1], is_tf32=is_tf32)
    swap = keys.get("swap", a.extent % SLAB != 0 or code is not None)
    if code:
        b = replace(b, depth=b.depth // code.per_word, element_bytes=_WORD_BYTES)
    elif has_limbs:
        a, b = (_in_limbs(a), b) if swap else (a, _in_limbs(b))
    pingpong = keys.get("pingpong", False)
    left = b if swap else a
    tile = Tile(
        target,
        epilogue,
        a,
        b,
        swap=swap,
        consumers=keys.get("consumers", 2 if pingpong or left.extent % (2 * SLAB) == 0 else 1),
        pingpong=pingpong,
        resident=keys.get("resident", 1),
        is_cramped=is_cramped,
        has_block_scales=wants_block_scales(keys),
        code=code,
        group=keys.get("group", LEAST_GROUP),
    )
    _check_shape(tile)
    if epilogue.gating == "halves":
        # wgmma spreads its left rows over the warps, so there each slab takes some of both halves.
        tile = replace(tile, b=replace(b, runs=2 * b.extent // SLAB if swap else 2))
    _check_registers(tile)
    return _fill_shared_memory(tile, keys.get("stages"))


def _in_limbs(operand: Operand) -> Operand:
    return replace(operand, element_bytes=ITEMSIZE[LIMB_TYPE], limbs=LIMBS)


def _check_multiple(key: str, value: int, step: int, why: str) -> None:
    if value % step or value > MAX_BOX:
        message = f"{key} is {value}; {why}, so it must be a multiple of {step} up to {MAX_BOX}"
        raise Impossible("wgmma lacks the tile's shape", message, (key,))


def _check_shape(tile: Tile) -> None:
    if tile.pingpong and tile.consumers != 2:
        raise Impossible("pingpong needs two consumers", "pingpong needs two consumers, not one", ("consumers",))
    if tile.code and not tile.swap:
        raise Impossible("a weight needs swap", "a quantised B is wgmma's left operand, which needs swap", ("swap",))
    left, right = ("n", "m") if tile.swap else ("m", "n")
    _check_multiple(left, tile.left.extent, SLAB * tile.sharers, f"{tile.sharers} consumers take slabs of {SLAB}")
    if not tile.right.k_major:
        _check_multiple(right, tile.right.extent, 16, "a swizzled line has at least 32 bytes")
    elif tile.epilogue.dtype == "i8" and tile.right.extent > 32:
        _check_multiple(right, tile.right.extent, 16, "wgmma has fewer widths for i8")
    elif tile.out_bytes == 1 and not tile.swap:
        _check_multiple(right, tile.right.extent, 16, "TMA stores at least 16 bytes of a row")
    _check_multiple(right, tile.right.extent, 8, "wgmma takes 8 at a time")
    if tile.epilogue.gating and not tile.swap:
        whole_lines = tile.epilogue.gating == "halves" and not tile.b.k_major
        step = 32 if whole_lines or tile.out_bytes == 1 else 16
        _check_multiple("n", tile.n, step, "a gate takes half of the columns")
    if tile.has_block_scales and tile.epilogue.gating:
        raise Impossible("no gate with block scales", "hopper takes no gate with block scales; block_mma does")
    _check_multiple("k", tile.k, tile.instruction_k, f"wgmma takes {INSTRUCTION_K_BYTES} bytes at a time")
    if tile.has_limbs and tile.k > _LIMB_DEPTH:
        message = f"k is {tile.k}, but registers hold the limbs of at most {_LIMB_DEPTH}"
        raise Impossible("the step is too deep for limbs", message, ("k",))
    if tile.epilogue.dtype == "f8e4m3" and tile.k > _PROMOTION_DEPTH:
        message = f"k is {tile.k}, but fp8 sums must move to f32 every {_PROMOTION_DEPTH}"
        raise Impossible("the step is too deep for fp8", message, ("k",))


def _check_registers(tile: Tile) -> None:
    limit = _MAX_SUMS if tile.resident == 1 else 128 // (tile.resident * tile.consumers)
    if tile.sum_registers > limit * (2 if tile.code and tile.promotes else 1):
        message = (
            f"tile {tile.m}x{tile.n} needs {tile.sum_registers} registers a thread for its sums; there are {limit}"
        )
        raise Impossible("the sums do not fit in registers", message, ("n", "m", "resident"))


def _default_stages(tile: Tile, budget: int) -> int:
    """As many as fit. A deep pipeline gives one up, if a fetched operand would otherwise take three rounds."""
    most = max(min((budget - tile.ring_offset) // tile.stage_bytes, MAX_STAGES), 2)
    cramped = replace(tile, slots=-(-tile.chunks // 2)).ring_offset + most * tile.stage_bytes > budget
    return most - 1 if tile.fetched is not None and cramped and most > 3 else most


def _fill_shared_memory(tile: Tile, stages: int | None) -> Tile:
    """Gives the pipeline its stages, and the output what is left."""
    budget = tile.target.unit_shared_bytes // tile.resident - tile.target.reserved_shared_bytes
    if tile.has_block_scales and not tile.swap:
        roomier = replace(tile, scale_steps=_ROW_LANES)
        tile = roomier if tile.ring_offset + (stages or 2) * roomier.stage_bytes <= budget else tile
    stages = stages or _default_stages(tile, budget)
    needed = tile.ring_offset + stages * tile.stage_bytes
    if needed > budget:
        message = (
            f"{stages} stages of tile {tile.m}x{tile.n}x{tile.k} need {needed:,} bytes of shared memory; "
            f"a block has {budget:,}"
        )
        raise Impossible("the stages do not fit in shared memory", message, ("stages", "k", "resident"))
    spare_slots = (budget - needed) // (tile.consumers * aligned(tile.staging.bytes))
    return replace(tile, stages=stages, slots=min(tile.slots + spare_slots, tile.chunks + 1))
