"""Products with a quantised B. Both paths are the dense ones, with B widened where they would copy or load it."""

from dataclasses import dataclass, replace

import numpy as np

from tilewright.weights import CODES
from tilewright.weights.storage import LEAST_GROUP

from ...contract import Impossible, Request
from ...ops.gemm.terms import GemmTerms
from ...recipe import BATCH_INVARIANT, Rule, Solution, Value, ceil_div, round_up
from .instructions import Reach
from .launch import depth_for
from .packed import PackedGemm, derive_panels
from .sharing import Sharing
from .streamed import StreamedGemm, derive_streamed
from .vectors import VectorUnit

_STREAMED_DEPTH = 4096
_HEIGHTS = (1, 2, 3, 4, 6, 8)  # of register tiles. The last rows take the least that holds them
#: Vector instructions to widen one vector, by whether the codes are integers.
_WIDENING = {True: 2.1, False: 7}
#: The same where a shuffle gives a float code, by the length of its table.
_SHUFFLING = {8: 4, 16: 2}
#: The same for a vector of pairs, which a table gives.
_LOOKING_UP = {True: 2.75, False: 1.75}


@dataclass(frozen=True)
class StreamedWeights(StreamedGemm):
    """Each vector of weights is widened in registers, and multiplied there by as many rows as they hold sums for."""

    @property
    def register_tiles(self) -> dict[int, int]:
        """The vectors of columns for each number of rows. Widening takes about half of the registers."""
        sums = self.request.target.vector_registers // 2
        # A lone row takes more, so that its few multiply-adds need not wait for one another.
        return {rows: min(sums // rows, 2 if rows > 1 else sums // 4) for rows in _HEIGHTS if rows <= self.few}

    @property
    def table(self) -> list[int]:
        """The bits of the bf16 for each index of 5 bits: a code less its zero, or a float's code and any other bit."""
        code = CODES[self.request.weight]
        values = np.r_[0:16, -16:0] if code.is_integer else np.tile(code.values, 2)
        table: list[int] = (values.astype(np.float32).view(np.uint32) >> 16).tolist()
        return table

    def solution(self, terms: GemmTerms, sharing: Sharing | None = None) -> Solution:
        rule = Rule(~BATCH_INVARIANT, "it scales its sums, where the instances for more rows scale the weights")
        return replace(super().solution(terms, sharing), rules=(rule,))

    def _matrix_cycles(self, few: Value, wide: Value, k: Value, thin_step: Value) -> Value:
        unit, code = self.unit, CODES[self.request.weight]
        vectors, passes = ceil_div(wide, unit.lanes) * (k / unit.k_pack), ceil_div(few, max(self.register_tiles))
        widening = (_LOOKING_UP if unit.is_narrow else _WIDENING)[code.is_integer]
        if not unit.is_narrow and (table := unit.float_code_table(code)):
            widening = _SHUFFLING[len(table)]
        spans, size = ceil_div(wide, self.wide), wide * k * code.bits / 8
        return unit.prices.cycles(
            row_multiply_add=(few + passes * widening) * vectors,
            streamed_far_byte=unit.prices.far_share(size) * ceil_div(few, self.few) * size,
            copy_vector=spans * few * k / unit.lanes,
            output_vector=few * ceil_div(wide, unit.lanes) * ceil_div(k, 4 * LEAST_GROUP),
        )


def derive_weighted(request: Request, path: str) -> PackedGemm | StreamedWeights:
    panels = derive_panels(request, a_along_k=True, b_along_k=True) if path == "packed" else None
    depth = panels.depth if panels else depth_for(request, _STREAMED_DEPTH)
    if depth % LEAST_GROUP:
        message = f"quantised weights are read {LEAST_GROUP} of k at a time, which does not divide the depth, {depth}"
        raise Impossible("depth not whole groups", message, ("k", "depth"))
    if panels:
        return PackedGemm(request, panels)
    dense = derive_streamed(request)
    if dense.few_columns:
        raise Impossible("too few columns", "a quantised B is streamed past few rows, so m must be under n", ("m", "n"))
    few = min(rows for rows in _HEIGHTS if rows >= dense.few) if dense.few <= 8 else round_up(dense.few, 8)
    unit = VectorUnit(request.target, request.dtype, Reach.DOTS)
    # Where there is AMX, dot products on vectors are no faster than FMA.
    if not unit.takes_weights_in_pairs or CODES[request.weight].bits != 4 or "amx_bf16" in request.target.features:
        unit = replace(unit, reach=Reach.LANES)
    return StreamedWeights(request, unit, False, few, dense.wide, depth, along_k=False)
