"""One instance: a tiling, a view of the operands and an epilogue, and the kernel that they render to."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from tilewright.weights import CODES

from ...contract import Impossible, Need, Request, TileValue
from ...epilogue import Epilogue
from ...recipe import Argument, Kernel, Signature, Solution, where
from ...source import render
from ...support.block_scales import wants_block_scales
from ...support.scheduler import DenseScheduler, Scheduler, StripScheduler
from .cost import cost_model
from .dense import DenseView
from .grouped import GroupedView
from .implicit import ImplicitView
from .indices import kernel_indices
from .launches import Launcher
from .pipeline_rules import check_request
from .pixel_vectors import check_pixel_vectors, has_pixel_vectors
from .product import BlockView
from .scales import check_scaled_tile, tile_scales
from .tiling import Tiling, default_vector, derive_tiling, is_pipelined
from .weighted import weighted_view

_AMD_VECTOR_REGISTERS = 256  # beyond these, CDNA has only accumulator registers
_MOST_UNROLLED_FMAS = 512  # for a thread; past that, compile time grows and speed does not
#: The operations that the family serves, and how its kernel sees each.
_VIEWS: dict[str, Callable[[Request, int, bool], BlockView]] = {
    "gemm": DenseView,
    "conv": ImplicitView,
    "grouped_gemm": GroupedView,
}


@dataclass(frozen=True)
class BlockDesign:
    request: Request
    view: BlockView
    tiling: Tiling
    wide: bool

    sums_exactly = True

    @property
    def tile(self) -> Mapping[str, TileValue]:
        tiling, a, b = self.tiling, self.tiling.a, self.tiling.b
        return {
            "m": a.extent,
            "n": b.extent,
            "k": a.depth,
            "threads": tiling.threads,
            "vector": self.request.tile.get("vector", max(a.vector, b.vector, tiling.shuffle.vector)),
            "stages": tiling.stages,
            "atom": tiling.atom.shape,
            "atoms_per_wave": f"{a.atoms}x{b.atoms}",
            "k_pack_a": a.k_pack,
            "k_pack_b": b.k_pack,
            "index_bits": 64 if self.wide else 32,
            **({"pipeline": tiling.pipeline} if tiling.is_pipelined else {}),
            **({"scales": "block"} if tiling.scale_bytes else {}),
            **({"pixel_vectors": True} if has_pixel_vectors(self.request) else {}),
            "vector_a": a.vector,
            "vector_b": b.vector,
            "vector_out": tiling.shuffle.vector,
        }

    @property
    def needs(self) -> Mapping[str, Need]:
        return self.view.needs(self.tiling)

    @property
    def epilogue(self) -> Epilogue:
        return Epilogue.of(self.request)

    @property
    def scheduler(self) -> Scheduler:
        return (StripScheduler if self.view.has_strips else DenseScheduler)(self.request.target)

    @property
    def strip_rows(self) -> int:
        return self.tiling.a.extent

    @property
    def gathers(self) -> bool:
        return self.view.gathers

    def solution(self, terms: Any) -> Solution:
        model = cost_model(self.request, self.view, self.tiling, self.wide)
        product = self.view.product(terms, self.tiling)
        if self.view.any_out and self.tiling.shuffle.vector > 1:
            aligned = Argument("out_aligned", "i32", where(product.out_is_aligned, 1, 0))
            product = replace(product, arguments=(*product.arguments, aligned))
        kernel = Kernel(self._symbol, self._render)
        launcher = Launcher(
            kernel, self.tiling, self.scheduler, self.epilogue, model, product, self._adds_splits, self._has_atomics
        )
        return launcher.solution() if self.view.can_split else launcher.whole_solution()

    @property
    def _has_atomics(self) -> bool:
        return self.view.can_split and not self.epilogue.form and self.request.out_dtype in ("f32", "i32")

    @property
    def _adds_splits(self) -> bool:
        """A general instance must split a long integer sum even where the reducing kernel cannot reach the output."""
        return self.wide and not self.view.out_is_always_matrix and self.epilogue.sum_type == "i32"

    @property
    def _symbol(self) -> str:
        shape = "{m}x{n}x{k}_{atoms_per_wave}_of_{atom}_s{stages}".format_map(self.tile)
        widths = "p{k_pack_a}_{k_pack_b}_v{vector_a}_{vector_b}_{vector_out}".format_map(self.tile)
        shape += f"_{self.tiling.pipeline}" * self.tiling.is_pipelined + "_scaled" * bool(self.tiling.scale_bytes)
        return self.epilogue.symbol(
            "block_mma", self.view.name, self.request.arithmetic, self.request.out_dtype, shape, widths
        )

    @property
    def _occupancy(self) -> int:
        """The blocks on an SM, or waves on a SIMD, that the compiler must leave room for. More would risk spills."""
        if self.request.target.kind == "cuda":
            return max(1, min(self.tiling.resident_blocks, 2))
        if self.tiling.is_pipelined:
            waves = self.tiling.resident_blocks * self.tiling.threads // self.request.target.wave_size
            return max(1, min(waves // self.request.target.simds, 2))
        read_ahead = self.tiling.slice_registers * (self.tiling.atom.kind == "mfma" and self.tiling.a.slices > 1)
        registers = max(self.tiling.registers + read_ahead, _AMD_VECTOR_REGISTERS)
        return max(1, min(self.request.target.simd_waves(registers), 2))

    @property
    def _overlaps_steps(self) -> bool:
        """Whether fragments are read a slice ahead. A convolution needs those registers for its coordinates."""
        a, b = self.tiling.a, self.tiling.b
        is_plain = self.view.is_strided and not self.tiling.scale_bytes
        return is_plain and a.atom.kind == "mma" and a.is_async and b.is_async and a.slices > 1

    @property
    def _slice_unroll(self) -> int:
        """AMD's compiler hoists every read of an unrolled step above its FMAs or WMMAs, so all those must fit."""
        a, b = self.tiling.a, self.tiling.b
        if a.atom.kind == "wmma":
            fitting = 1 + max(0, self.tiling.register_limit - self.tiling.registers) // self.tiling.slice_registers
            if not self.view.is_strided and self.request.target.simd_waves(self.tiling.register_limit) <= 4:
                fitting = min(fitting, 2)  # with the smaller register file, the compiler spills a convolution's places
            return max(count for count in range(1, fitting + 1) if a.slices % count == 0)
        if a.atom.kind != "fma":
            return a.slices
        if self.request.target.kind == "hip":
            return math.gcd(2, a.slices // 2)
        return max(1, _MOST_UNROLLED_FMAS * self.tiling.threads // (a.extent * b.extent))

    def _crowds_scalars(self, argument: Argument) -> bool:
        """Whether an argument moves to a vector register, since AMD's scalar ones cannot hold a general view."""
        return self.request.target.kind == "hip" and self.view.any_out and self.view.can_leave_scalars(argument)

    def _render(self, signature: Signature) -> str:
        request, tiling, target = self.request, self.tiling, self.request.target
        a, b, shuffle = tiling.a, tiling.b, tiling.shuffle
        any_out = self.view.any_out and shuffle.vector > 1
        return render(
            "block_mma/kernel.j2",
            target.name,
            summary=f"{self.view.name}, {request.arithmetic} to {request.out_dtype}, for {target.name}.",
            symbol=self._symbol,
            signature=signature,
            target=target,
            dtype=request.dtype,
            code=CODES.get(request.weight),
            scales=tile_scales(request, tiling),
            epilogue=self.epilogue,
            view=self.view,
            tiling=tiling,
            indices=kernel_indices(tiling, self.view.gate),
            padded=self.view.is_padded,
            any_out=any_out,
            overlaps_steps=self._overlaps_steps,
            vector_arguments=[each.name for each in signature.arguments if self._crowds_scalars(each)],
            has_atomics=self._has_atomics,
            adds_splits=self._adds_splits,
            prefetches_out=target.kind == "cuda" and self.view.prefetches_out and not self.epilogue.gating,
            dependent_launch=target.dependent_launch,
            occupancy=self._occupancy,
            scheduler=self.scheduler,
            rounds=a.extent * b.extent // shuffle.size,
            slice_unroll=self._slice_unroll,
        )


def derive_design(request: Request) -> BlockDesign:
    """An instance that repacks is there to take every problem, so by default its indices are wide if they can be."""
    if request.op not in _VIEWS:
        raise Impossible("the family lacks the operation", f"block_mma takes {', '.join(_VIEWS)}, not {request.op}")
    vector = request.tile.get("vector", default_vector(request.dtype))
    wide = request.tile.get("index_bits", 64 if request.repack and not is_pipelined(request.tile) else 32) == 64
    if has_pixel_vectors(request):
        check_pixel_vectors(request)
    view = (weighted_view if request.weight else _VIEWS[request.op])(request, vector, wide)
    if wants_block_scales(request.tile):
        check_scaled_tile(request)
    if is_pipelined(request.tile):
        check_request(request, wide)
    accesses = view.access("a"), view.access("b")
    tiling = derive_tiling(request, *accesses, view.out_vector)
    if view.gate:
        view.gate.check(tiling)
    return BlockDesign(request, view, tiling, wide)
