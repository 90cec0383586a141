"""A grouped GEMM as a view: a dense one whose rows, or whose k, each block takes from its group."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

from tilewright.dtypes import ITEMSIZE

from ...contract import Matrix, Need
from ...ops.gemm.terms import GemmTerms
from ...ops.grouped_gemm.terms import GroupedTerms
from ...recipe import Argument, Rule, ceil_div, maximum
from ...source import Fragment
from .dense import DenseView
from .operand import Operand
from .product import BlockProduct
from .tiling import Tiling


@dataclass(frozen=True)
class GroupedView(DenseView):
    can_split = prefetches_out = False

    @property
    def has_strips(self) -> bool:
        return self.request.direction == "rows"

    @property
    def name(self) -> str:
        return f"grouped_{self.request.direction}_{'gather_' * self.gathers}{super().name}"

    @property
    def construct(self) -> Fragment | str:
        return Fragment("block_mma/grouped_construct.j2", {"view": self})

    @property
    def gathers(self) -> bool:
        return self.request.gathers

    @property
    def has_parts(self) -> bool:
        return False

    def needs(self, tiling: Tiling) -> Mapping[str, Need]:
        needs = dict(super().needs(tiling))
        if self.gathers and not self.wide:
            needs["a"] = replace(needs["a"], further=partial(_all_within_reach, tiling.a))
        return needs

    def product(self, terms: GemmTerms, tiling: Tiling) -> BlockProduct:
        assert isinstance(terms, GroupedTerms)
        dense, groups, size = super().product(terms, tiling), terms.groups, ITEMSIZE[terms.a.dtype]
        arguments = [each for each in dense.arguments if each.name != ("m" if self.has_strips else "k")]
        if not self.has_strips:
            arguments.append(Argument("bounds", "pointer", groups.bounds, "const i32*"))
            steps = groups.active * ceil_div(groups.mean, tiling.a.depth) / groups.count
            share = steps / ceil_div(terms.k, tiling.a.depth)
            read = (terms.m + terms.n) * terms.k * size
            return replace(dense, arguments=tuple(arguments), input_bytes=read, mean_depth=share)
        if terms.gather:
            arguments.append(Argument("gather", "pointer", terms.gather, "const i32*"))
        tiles = groups.strips.most * ceil_div(terms.n, tiling.b.extent)
        rule = Rule(tiles < 2**31, "the groups may have {tiles} tiles, too many for 32-bit indices", tiles=tiles)
        read = (terms.m + groups.active * terms.n) * terms.k * size
        return replace(
            dense, batch=1, arguments=tuple(arguments), input_bytes=read, rules=(rule,), strips=groups.strips
        )


def _all_within_reach(operand: Operand, matrix: Matrix) -> list[Rule]:
    """That every row starts under 2 GiB past the first, since a tile may gather any of them."""
    limit, stride = (2**31 // operand.element_bytes - operand.size) // maximum(matrix.rows, 1), matrix.row_stride
    sentence = (
        "{name}'s leading dimension, {stride}, is not between 0 and {limit}, as gathering by 32-bit offsets needs"
    )
    return [Rule((stride >= 0) & (stride <= limit), sentence, name=matrix.name, stride=stride, limit=limit)]
