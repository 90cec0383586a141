"""A dense A by a quantised B, whose codes reach shared memory without TMA. weights.j2 has the kernel's side."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from ...contract import Need
from ...ops.gemm.terms import GemmTerms
from ...recipe import Argument, Rule
from .gemm_view import GemmView
from .panels import LINE_BYTES
from .product import TiledProduct
from .tile import Tile

_STRAND = 4  # the columns that a lane copies together


@dataclass(frozen=True)
class WeightView(GemmView):
    def needs(self, tile: Tile) -> Mapping[str, Need]:
        return {**super().needs(tile), "b": Need()}

    def product(self, terms: GemmTerms, tile: Tile) -> TiledProduct:
        weights, product, gating = terms.weights, self._without_b(terms, tile), tile.epilogue.gating
        assert weights
        span = tile.k // tile.spans
        rules = (
            *weights.strand_rules(_STRAND, span, terms.out.columns if gating == "halves" else None),
            Rule((terms.k > 0) & (terms.k % span == 0), "k is {k}; it takes multiples of {span}", k=terms.k, span=span),
        )
        b = replace(product.b, pitch=LINE_BYTES, total_bytes=terms.batch * terms.n * weights.column_bytes)
        steps = [Argument("gate_step", "i32", 1)] if gating == "halves" else []
        return replace(product, b=b, arguments=(*product.arguments, *weights.arguments, *steps), rules=rules)
