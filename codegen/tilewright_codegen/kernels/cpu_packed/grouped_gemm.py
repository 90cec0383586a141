"""Grouped products: the dense paths, with a scheduler that reads the groups when the kernel runs."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from ...contract import Impossible, Need, TileValue
from ...ops.grouped_gemm.terms import GroupedTerms
from ...recipe import Argument, Rule, Solution, Value, ceil_div, maximum, minimum, round_up, where
from ...support.groups import STRIPS
from .packed import PackedGemm
from .sharing import Sharing, share
from .streamed import StreamedGemm

_BLOCKS_A_THREAD = 4  # groups differ in size, so threads end together only if each takes several blocks


@dataclass(frozen=True)
class GroupsOfRows:
    """A block is one band of columns of one strip of a group's rows. Blocks past the last strip return at once."""

    dense: PackedGemm | StreamedGemm

    @property
    def tile(self) -> Mapping[str, TileValue]:
        return self.dense.tile

    @property
    def needs(self) -> Mapping[str, Need]:
        return self.dense.needs

    @property
    def gathers(self) -> bool:
        return self.dense.request.gathers

    @property
    def strip_rows(self) -> int:
        return self.dense.piece.rows

    def solution(self, terms: GroupedTerms) -> Solution:
        piece, groups = self.dense.piece, terms.groups
        rows, strips = ceil_div(terms.m, groups.active), maximum(groups.active, ceil_div(terms.m, piece.rows))

        def cycles(bands: Value) -> Value:
            return groups.active * self.dense.product_cycles(terms, rows, bands)

        fewest = ceil_div(terms.n, piece.columns)
        threads = self.dense.unit.prices.useful_threads(cycles(fewest))
        wanted = maximum(fewest, ceil_div(where(threads > 1, _BLOCKS_A_THREAD * threads, 1), strips))
        band_columns = round_up(ceil_div(terms.n, wanted), piece.column_multiple)
        bands = ceil_div(terms.n, band_columns)
        arguments = list(groups.strips.arguments)
        if terms.gather:
            arguments.append(Argument("gather", "pointer", terms.gather, "const i32*"))
        blocks, slowest = groups.strips.most * bands, cycles(bands) / minimum(threads, strips * bands)
        sharing = Sharing(band_columns, blocks, slowest, "rows", bool(terms.gather), tuple(arguments), STRIPS)
        solution = self.dense.solution(terms, sharing)
        countable = Rule(blocks < 2**31, "it would take {blocks} blocks, too many for 32 bits", blocks=blocks)
        return replace(solution, rules=(*solution.rules, countable))


@dataclass(frozen=True)
class GroupsOfK:
    """The gradient of the groups' weights: a batch of products, each over its own range of k."""

    dense: PackedGemm

    @property
    def tile(self) -> Mapping[str, TileValue]:
        return self.dense.tile

    @property
    def needs(self) -> Mapping[str, Need]:
        return self.dense.needs

    def solution(self, terms: GroupedTerms) -> Solution:
        even = share(self.dense.panels, terms.batch, terms.m, terms.n, ceil_div(terms.k, terms.batch))
        bounds = Argument("bounds", "pointer", terms.groups.bounds, "const i32*")
        return self.dense.solution(terms, replace(even, groups="k", arguments=(bounds,)))


def over_groups(dense: PackedGemm | StreamedGemm) -> GroupsOfRows | GroupsOfK:
    """The design of a grouped request, from the dense one of the same tile."""
    by_rows = dense.request.direction == "rows"
    if isinstance(dense, PackedGemm):
        return GroupsOfRows(dense) if by_rows else GroupsOfK(dense)
    if dense.few_columns or not by_rows:
        message = "only groups of rows are streamed, by a tile whose m is under its n; others need path: packed"
        raise Impossible("no such path", message, ("path",))
    return GroupsOfRows(dense)
