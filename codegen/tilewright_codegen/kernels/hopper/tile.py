"""Derive a whole kernel configuration from a spec's tile, or say why there is none."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from tilewright.caching import cached_property
from tilewright.dtypes import ITEMSIZE, TF32
from tilewright.ops.block_scales import SCALE_BLOCK

from ...contract import Impossible
from ...epilogue import Epilogue
from ...support.block_scales import wants_block_scales
from ...targets import Target
from .feeds import Feed
from .panels import CORE_LINES, INSTRUCTION_K_BYTES, LINE_BYTES, Operand, Panels

INSTRUCTION_TYPES = {
    "f16": "f32.f16.f16",
    "bf16": "f32.bf16.bf16",
    "i8": "s32.s8.s8",
    "f8e4m3": "f32.e4m3.e4m3",
    TF32: "f32.tf32.tf32",
}
WARPGROUP = 128
SLAB = 64  # The rows of one wgmma.
MAX_BOX = 256
MAX_CLUSTER = 8
MAX_STAGES = 24
SUM_BYTES = 4
_MAX_SUMS = 192  # Of a thread's 232 registers.
_PROMOTION_DEPTH = 128
_SWIZZLE_ALIGNMENT = CORE_LINES * LINE_BYTES


@dataclass(frozen=True)
class Tile:
    """Every compile-time choice of one kernel.

    wgmma takes 64 rows of its `left` operand and any multiple of 8 of its `right` one. Those are
    A and B, or B and A under `swap`. Under a gate, `n` counts the columns of both halves, and a chunk of sums gives
    half as many results.
    """

    target: Target
    epilogue: Epilogue
    a: Operand
    b: Operand
    swap: bool
    consumers: int
    pingpong: bool
    resident: int
    is_cramped: bool = False  # Whether even one array operand calls for small chunks.
    grouped: bool = False  # Whether a block's work depends on tables that the kernel before this one writes.
    in_strips: bool = False  # Whether a tile's rows may end with their group. Then the view loads A itself.
    gathers: bool = False  # Whether the producer's whole warpgroup copies rows of A through an index.
    has_block_scales: bool = False
    stages: int = 0
    slots: int = 2  # Staging buffers of each consumer, for output on its way to global memory.

    max_stages = MAX_STAGES
    early_steps = 2  # Asked of L2 before anything else is ready.
    patience_cycles = 400  # A producer that has not started by then is waiting for the previous kernel.

    @property
    def m(self) -> int:
        return self.a.extent

    @property
    def n(self) -> int:
        return self.b.extent

    @property
    def k(self) -> int:
        return self.a.depth

    @property
    def depth_bytes(self) -> int:
        return self.k * self.a.element_bytes

    @property
    def left(self) -> Operand:
        return self.b if self.swap else self.a

    @property
    def right(self) -> Operand:
        return self.a if self.swap else self.b

    @property
    def feeds(self) -> tuple[Feed, ...]:
        b = (Feed("b", self.b),) if self.b.runs == 1 else (Feed("gate", self.b, 0, 2), Feed("up", self.b, 1, 2))
        return b if self.in_strips else (Feed("a", self.a), *b)

    @property
    def sharers(self) -> int:
        """The consumers that work on one tile."""
        return 1 if self.pingpong else self.consumers

    @property
    def slabs(self) -> int:
        """The 64-row slabs of `left` that one consumer multiplies."""
        return self.left.extent // (SLAB * self.sharers)

    @property
    def promotes(self) -> bool:
        """Whether the tensor cores sum in too few bits, so that each step's sum moves to f32."""
        return self.epilogue.dtype == "f8e4m3"

    @property
    def sum_registers(self) -> int:
        return (self.slabs + self.promotes) * self.right.extent // 2

    @property
    def reallocates(self) -> bool:
        """Whether the consumers need registers that the producer's warpgroup gives up."""
        return self.consumers == 2 and self.sum_registers > 80

    @property
    def loading_warps(self) -> int:
        """After the producer's, one for each consumer fetches a formula's operand, and one copies block scales."""
        return 1 + self.consumers * (self.fetched is not None) + self.has_block_scales

    @property
    def threads(self) -> int:
        return self.consumers * WARPGROUP + (WARPGROUP if self.reallocates or self.gathers else 32 * self.loading_warps)

    @property
    def barrier_bytes(self) -> int:
        return 16 * MAX_STAGES + (32 if self.fetched is None else 64)

    @property
    def instruction_k(self) -> int:
        return INSTRUCTION_K_BYTES // self.a.element_bytes

    @property
    def step_cycles(self) -> float:
        """What a step takes the tensor cores. A narrow wgmma waits for its operands from shared memory."""
        right = self.right.extent
        return self.left.extent // SLAB * (self.k // self.instruction_k) * max(right / 2, 16 + right / 4)

    @property
    def arithmetic(self) -> str:
        return TF32 if self.epilogue.dtype == "f32" else self.epilogue.dtype

    @property
    def instruction(self) -> str:
        shape = f"m{SLAB}n{self.right.extent}k{self.instruction_k}"
        return f"wgmma.mma_async.sync.aligned.{shape}.{INSTRUCTION_TYPES[self.arithmetic]}"

    @property
    def instruction_flags(self) -> str:
        """The operands' signs and transposes, for the types that have them."""
        if self.a.element_bytes == 2:
            return f", 1, 1, {int(not self.left.k_major)}, {int(not self.right.k_major)}"
        return "" if self.arithmetic == "i8" else ", 1, 1"

    @property
    def out_bytes(self) -> int:
        return ITEMSIZE[self.epilogue.out_dtype]

    @cached_property
    def chunk(self) -> int:
        """How much of `right` the epilogue finishes at a time: what the spare registers hold."""
        sums = self.slabs * self.right.extent // 2
        if self.swap and sums > 160:
            return math.gcd(self.right.extent, 16)
        roomy = 64 <= sums <= 128 and self.resident == 1 and self.out_bytes <= 2 and self.epilogue.real_type == "f32"
        arrays = sum(each.kind != "scalar" for each in self.epilogue.operands)
        return math.gcd(self.right.extent, 64 if roomy and arrays <= (0 if self.is_cramped else 1) else 32)

    @property
    def chunks(self) -> int:
        return self.slabs * self.right.extent // self.chunk

    @property
    def sums_a_result(self) -> int:
        return 2 if self.epilogue.gating else 1

    @cached_property
    def staging(self) -> Panels:
        """One chunk as it lies in `out`."""
        rows, columns = (self.chunk, SLAB) if self.swap else (SLAB, self.chunk)
        return Panels(rows, columns // self.sums_a_result, self.out_bytes)

    @property
    def results(self) -> int:
        """The elements of a staged chunk that one thread holds."""
        return self.staging.lines * self.staging.length // WARPGROUP

    @property
    def keeps_fragments(self) -> bool:
        """Whether results lie in the threads as wgmma's sums do."""
        return self.epilogue.gating is None or (self.epilogue.gating == "halves" and not self.swap)

    @property
    def matrices(self) -> int:
        """The 8x8 matrices that one stmatrix writes; 0 where it cannot write the results."""
        return min(4, self.results // 2) if self.out_bytes == 2 and self.keeps_fragments else 0

    @property
    def fetched(self) -> int | None:
        """Which of the formula's operands TMA may bring into the staging slots: the first as large as `out`."""
        return next((at for at, each in enumerate(self.epilogue.operands) if each.kind == "full"), None)

    @property
    def scale_columns(self) -> int:
        """How many scales of B a step takes. Wherever the tile starts, each stands for columns of one block."""
        return self.n // math.gcd(self.n, SCALE_BLOCK)

    @property
    def scales_offset(self) -> int:
        return _aligned(self.a.panels.bytes) + _aligned(self.b.panels.bytes)

    @property
    def stage_bytes(self) -> int:
        return self.scales_offset + _aligned((self.m + self.scale_columns) * SUM_BYTES) * self.has_block_scales

    @property
    def b_offset(self) -> int:
        return _aligned(self.a.panels.bytes)

    @property
    def factor_bytes(self) -> int:
        """The size of `Factors`, of which each consumer has one."""
        kinds = [each.kind for each in self.epilogue.operands]
        vectors = 1 + self.epilogue.scaled + kinds.count("vector")
        traded = WARPGROUP * self.results if self.swap and self.epilogue.gating == "halves" else 0
        reals = vectors * (self.slabs * SLAB + self.right.extent) + traded + kinds.count("scalar")
        return -(-reals * (8 if self.epilogue.real_type == "f64" else 4) // 16) * 16

    @property
    def staging_offset(self) -> int:
        return _aligned(self.barrier_bytes + self.consumers * self.factor_bytes)

    @property
    def ring_offset(self) -> int:
        return _aligned(self.staging_offset + self.consumers * self.slots * self.staging.bytes)

    @property
    def chunk_sum_bytes(self) -> int:
        return SLAB * self.chunk * SUM_BYTES

    @cached_property
    def max_split(self) -> int:
        """Among how many blocks k can be split: the sums that one gets from the others must fit in its stages."""
        for split in range(2, MAX_CLUSTER + 1):
            landing = self.consumers * -(-self.chunks // split) * (split - 1) * self.chunk_sum_bytes
            if self.pingpong or landing > self.stages * self.stage_bytes:
                return split - 1
        return MAX_CLUSTER

    @property
    def prefetch_steps(self) -> int:
        """How many steps are asked of L2 before the previous kernel has ended. More get in that one's way."""
        return 4 if self.right.extent <= 32 and self.resident == 1 else 2


def _aligned(size: int) -> int:
    return -(-size // _SWIZZLE_ALIGNMENT) * _SWIZZLE_ALIGNMENT


def derive_tile(
    keys: Mapping[str, Any], epilogue: Epilogue, target: Target, k_major: tuple[bool, bool], *, is_cramped: bool = False
) -> Tile:
    """Complete a spec's tile. `k_major` says of A and of B whether k is its contiguous axis."""
    size = ITEMSIZE[epilogue.dtype]
    a = Operand("a", keys["m"], keys["k"], size, k_major[0])
    b = Operand("b", keys["n"], keys["k"], size, k_major[1])
    swap = keys.get("swap", a.extent % SLAB != 0)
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
    )
    _check_shape(tile)
    if epilogue.gating == "halves":
        # wgmma spreads its left rows over the warps, so there each slab takes some of both halves.
        tile = replace(tile, b=replace(b, runs=2 * b.extent // SLAB if swap else 2))
    _check_registers(tile)
    return _fill_shared_memory(tile, keys.get("stages"))


def _check_multiple(key: str, value: int, step: int, why: str) -> None:
    if value % step or value > MAX_BOX:
        message = f"{key} is {value}; {why}, so it must be a multiple of {step} up to {MAX_BOX}"
        raise Impossible("wgmma lacks the tile's shape", message, (key,))


def _check_shape(tile: Tile) -> None:
    if tile.pingpong and tile.consumers != 2:
        raise Impossible("pingpong needs two consumers", "pingpong needs two consumers, not one", ("consumers",))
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
    if tile.promotes and tile.k > _PROMOTION_DEPTH:
        message = f"k is {tile.k}, but fp8 sums must move to f32 every {_PROMOTION_DEPTH}"
        raise Impossible("the step is too deep for fp8", message, ("k",))


def _check_registers(tile: Tile) -> None:
    limit = _MAX_SUMS if tile.resident == 1 else 128 // (tile.resident * tile.consumers)
    if tile.sum_registers > limit:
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
    stages = stages or _default_stages(tile, budget)
    needed = tile.ring_offset + stages * tile.stage_bytes
    if needed > budget:
        message = (
            f"{stages} stages of tile {tile.m}x{tile.n}x{tile.k} need {needed:,} bytes of shared memory; "
            f"a block has {budget:,}"
        )
        raise Impossible("the stages do not fit in shared memory", message, ("stages", "k", "resident"))
    spare_slots = (budget - needed) // (tile.consumers * _aligned(tile.staging.bytes))
    return replace(tile, stages=stages, slots=min(tile.slots + spare_slots, tile.chunks + 1))
