"""With many rows, a quantised B is best widened once into the workspace, for a dense kernel to multiply."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from tilewright.dtypes import ITEMSIZE
from tilewright.problems import FULL_ALIGNMENT

from ...contract import WORKSPACE_ALIGNMENT, Design, Family, Impossible, Matrix, Need, Request, TileValue
from ...recipe import Rule, Solution, round_up, where
from ...support import with_copies
from ...support.widen import LINE, widen_launch
from .needs import Placer
from .parts import halves_of_one
from .terms import GemmTerms
from .transposition import derive_design

_MOST_BYTES = 2**30


@dataclass(frozen=True)
class WidenedDesign:
    """`dense` has the very kernel of the same tile on dense operands."""

    request: Request
    dense: Design

    @property
    def tile(self) -> Mapping[str, TileValue]:
        return {**self.dense.tile, "widen": True}

    @property
    def needs(self) -> Mapping[str, Need]:
        return self.dense.needs

    def solution(self, terms: GemmTerms) -> Solution:
        assert terms.weights
        request, is_batched, pitch = self.request, terms.weights.is_batched, round_up(terms.k, LINE)
        matrices, between = where(is_batched, terms.batch, 1), where(is_batched, terms.n * pitch, 0)
        copy = Matrix("b", terms.workspace, request.dtype, terms.k, terms.n, 1, pitch, between, FULL_ALIGNMENT)
        size = round_up(matrices * terms.n * pitch * ITEMSIZE[request.dtype], WORKSPACE_ALIGNMENT)
        dense = replace(terms, b=copy, later_parts=(), weights=None, workspace=terms.workspace.plus(size))
        placer = Placer(replace(request, repack=False), dense)
        parts = halves_of_one(dense) if request.form and request.form.gating == "halves" else (copy,)
        b, *later = (placer.place_input(part, "c", self.needs["b"]) for part in parts)
        sentence = "the widened weight would take {size} bytes; the limit is {limit}"
        rules = Rule(size <= _MOST_BYTES, sentence, size=size, limit=_MOST_BYTES), *placer.rules
        inner = self.dense.solution(replace(dense, b=b, later_parts=tuple(later)))
        return with_copies(
            inner, rules, [widen_launch(request.target, terms.weights, copy, matrices=matrices)], (), size
        )


def derive_widened(request: Request, family: Family) -> Design:
    """Any GEMM's design. The family never sees the tile key `widen`, nor with it the weight."""
    own = replace(request, tile={key: value for key, value in request.tile.items() if key != "widen"})
    if not request.tile.get("widen"):
        return derive_design(own, family)
    if ITEMSIZE[request.dtype] != 2:
        raise Impossible("no weights for the type", f"a weight is widened to f16 or bf16, not to {request.dtype}")
    return WidenedDesign(request, derive_design(replace(own, weight="", layout="rcr"), family))
