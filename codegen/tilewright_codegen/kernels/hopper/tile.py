"""Every compile-time choice of one kernel, and the registers and shared memory that follow from them."""

import math
from dataclasses import dataclass

from tilewright.caching import cached_property
from tilewright.dtypes import ITEMSIZE, TF32
from tilewright.ops.block_scales import SCALE_BLOCK
from tilewright.weights import Code
from tilewright.weights.storage import LEAST_GROUP

from ...epilogue import Epilogue
from ...support.limbs import LIMB_PRODUCTS, LIMB_TYPE, LIMBS
from ...targets import Target
from .feeds import Feed, feeds_of
from .panels import INSTRUCTION_K_BYTES, Operand, Panels, aligned

INSTRUCTION_TYPES = {
    "f16": "f32.f16.f16",
    "bf16": "f32.bf16.bf16",
    "i8": "s32.s8.s8",
    "f8e4m3": "f32.e4m3.e4m3",
    TF32: "f32.tf32.tf32",
}
WARPGROUP = 128
SLAB = 64  # The rows of one wgmma.
MAX_CLUSTER = 8
MAX_STAGES = 24
SUM_BYTES = 4


@dataclass(frozen=True)
class Tile:
    """wgmma takes 64 rows of its `left` operand and any multiple of 8 of its `right` one.

    Those are A and B, or B and A under `swap`. Under a gate, `n` counts the columns of both halves, and a chunk of sums
    gives half as many results.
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
    scale_steps: int = 1  # The steps whose scales of A are copied together.
    code: Code | None = None  # Of a quantised B, whose operand then counts words.
    group: int = LEAST_GROUP  # The least that it takes.
    stages: int = 0
    slots: int = 2  # Staging buffers of each consumer, for output on its way to global memory.

    max_stages = MAX_STAGES
    early_steps = 2  # Asked of L2 before anything else is ready.
    patience_cycles = 800  # A producer that has not started by then is waiting for the previous kernel.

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
        return (*(() if self.in_strips else feeds_of(self.a)), *(() if self.code else feeds_of(self.b)))

    @property
    def has_limbs(self) -> bool:
        return self.right.limbs > 1

    @property
    def converts(self) -> bool:
        """Whether the consumers convert the left operand, and give it to wgmma in registers."""
        return self.has_limbs or self.code is not None

    @property
    def described(self) -> tuple[Operand, ...]:
        """The operands that wgmma reads from shared memory."""
        return (self.right,) if self.converts else (self.a, self.b)

    @property
    def loads_beside(self) -> bool:
        """Whether a warp beside the producer copies what TMA does not."""
        return self.has_block_scales or self.code is not None

    @property
    def extension(self) -> str | None:
        """The template that has that warp's code, or the conversion."""
        return "scales" if self.has_block_scales else "weights" if self.code else "limbs" if self.has_limbs else None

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
        """Whether each step's sums are added to f32 registers: to be scaled, or since wgmma keeps too few bits."""
        if self.code:  # Scaling its sums takes fewer instructions than scaling each weight, but twice the registers.
            return self.spans == 1 and self.slabs * self.right.extent * self.resident * self.consumers <= 256
        return self.epilogue.dtype == "f8e4m3" or self.has_limbs

    @property
    def partials(self) -> int:
        """The sums of one step that a consumer holds at a time. With more of them, limbs wait less often."""
        is_roomy = self.has_limbs and self.resident == 1 and (self.slabs + LIMBS) * self.right.extent <= 320
        return LIMBS if is_roomy else self.promotes * (self.slabs if self.code else 1)

    @property
    def overlaps_steps(self) -> bool:
        """Whether a consumer starts a step before its last has ended."""
        return self.sharers == 1 and not self.promotes and not self.converts

    @property
    def can_skip_parts(self) -> bool:
        """Whether a step may leave out some of its wgmma instructions."""
        return not (self.promotes or self.converts) and self.k > self.instruction_k

    @property
    def pairs_steps(self) -> bool:
        """Whether a consumer that has its multiprocessor to itself promotes the sums of two steps at a time."""
        is_alone = self.consumers * self.resident * self.slabs == 1 and self.fetched is None
        factors = self.right.extent // 4 if self.has_block_scales and self.swap else 0
        return is_alone and self.promotes and not self.converts and self.right.extent + 4 * factors <= 128

    @property
    def takes_turns(self) -> bool:
        """Whether two consumers issue their products in turn, so that each does its other work behind the other's.

        It gains up to a seventh where they scale the sums of a quantised weight. Limbs and fp8 gain nothing by it.
        """
        return self.sharers == 2 and self.promotes and self.code is not None

    @property
    def sum_registers(self) -> int:
        return (self.slabs + self.partials) * self.right.extent // 2

    @property
    def reallocates(self) -> bool:
        """Whether the consumers need registers that the producer's warpgroup gives up."""
        return self.consumers == 2 and self.sum_registers > 80

    @property
    def loading_warps(self) -> int:
        """After the producer's, one for each consumer fetches a formula's operand, and one may load beside it."""
        return 1 + self.consumers * (self.fetched is not None) + self.loads_beside

    @property
    def threads(self) -> int:
        return self.consumers * WARPGROUP + (WARPGROUP if self.reallocates or self.gathers else 32 * self.loading_warps)

    @property
    def barrier_bytes(self) -> int:
        return 16 * MAX_STAGES + (32 if self.fetched is None else 64)

    @property
    def instruction_k(self) -> int:
        return INSTRUCTION_K_BYTES // self.right.element_bytes

    @property
    def step_cycles(self) -> float:
        """What a step takes the tensor cores. A narrow wgmma waits for its operands from shared memory."""
        right, products = self.right.extent, LIMB_PRODUCTS if self.has_limbs else 1
        return products * self.left.extent // SLAB * (self.k // self.instruction_k) * max(right / 2, 16 + right / 4)

    @property
    def arithmetic(self) -> str:
        return LIMB_TYPE if self.has_limbs else TF32 if self.epilogue.dtype == "f32" else self.epilogue.dtype

    @property
    def instruction(self) -> str:
        shape = f"m{SLAB}n{self.right.extent}k{self.instruction_k}"
        return f"wgmma.mma_async.sync.aligned.{shape}.{INSTRUCTION_TYPES[self.arithmetic]}"

    @property
    def instruction_flags(self) -> str:
        """The operands' signs and transposes, for the types that have them."""
        if self.right.element_bytes == 2:
            sides = (self.right,) if self.converts else (self.left, self.right)
            return ", 1, 1" + "".join(f", {int(not side.k_major)}" for side in sides)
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
        return self.a.bytes + self.b.bytes

    @property
    def spans(self) -> int:
        """The stretches of a step in which a quantised B has one scale."""
        return self.k // math.gcd(self.group, self.k)

    @property
    def stage_bytes(self) -> int:
        if self.code:
            each = (1 if self.code.has_byte_scales else SUM_BYTES) + self.code.is_integer
            return self.scales_offset + aligned(self.spans * self.n * each)
        scales = self.m * self.scale_steps + self.scale_columns
        return self.scales_offset + aligned(scales * SUM_BYTES) * self.has_block_scales

    @property
    def b_offset(self) -> int:
        return self.a.bytes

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
        return aligned(self.barrier_bytes + self.consumers * self.factor_bytes)

    @property
    def ring_offset(self) -> int:
        return aligned(self.staging_offset + self.consumers * self.slots * self.staging.bytes)

    @property
    def chunk_sum_bytes(self) -> int:
        return SLAB * self.chunk * SUM_BYTES

    @property
    def exchanges_sums(self) -> bool:
        """Whether the kernel has the code by which the blocks of a cluster split k."""
        return not (self.pingpong or self.grouped)

    @cached_property
    def max_split(self) -> int:
        """Among how many blocks k can be split: the sums that one gets from the others must fit in its stages."""
        for split in range(2, MAX_CLUSTER + 1):
            landing = self.consumers * -(-self.chunks // split) * (split - 1) * self.chunk_sum_bytes
            if not self.exchanges_sums or landing > self.stages * self.stage_bytes:
                return split - 1
        return MAX_CLUSTER

    @property
    def prefetch_steps(self) -> int:
        """How many steps are asked of L2 before the previous kernel has ended. More get in that one's way."""
        return 4 if self.right.extent <= 32 and self.resident == 1 else 2
