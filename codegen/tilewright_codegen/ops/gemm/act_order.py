"""A weight in act-order has its rows sorted by group, so its product reads a copy of A whose columns follow them."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from tilewright.dtypes import ITEMSIZE
from tilewright.problems import FULL_ALIGNMENT

from ...contract import WORKSPACE_ALIGNMENT
from ...recipe import Condition, Solution, all_of, either, field, round_up, where
from ...support import with_copies
from ...support.reorder import GroupedRows, reorder_launch
from ...targets import Target
from .terms import GemmTerms

Terms = TypeVar("Terms", bound=GemmTerms)


def is_sorted(terms: GemmTerms) -> Condition:
    return all_of(field("act_order") != 0, terms.k > 0)


def with_act_order(
    target: Target, terms: Terms, solve: Callable[[Terms], Solution], rows: GroupedRows | None = None
) -> Solution:
    """With `rows`, A is one matrix whose groups of rows each have an order of their own."""
    assert terms.weights
    a, when, itemsize, batch = terms.a, is_sorted(terms), ITEMSIZE[terms.a.dtype], 1 if rows else terms.batch
    pitch = round_up(terms.k, FULL_ALIGNMENT // itemsize)
    packed = replace(a, row_stride=pitch, column_stride=1, batch_stride=0 if rows else terms.m * pitch)
    copy = replace(packed, pointer=terms.workspace, rows=terms.m, align=FULL_ALIGNMENT)
    size = where(when, round_up(batch * terms.m * pitch * itemsize, WORKSPACE_ALIGNMENT), 0)
    order = terms.weights.order, where(terms.weights.is_batched, terms.k, 0)
    launch = reorder_launch(target, a, copy, *order, batch=batch, when=when, rows=rows)
    inner = solve(replace(terms, a=either(when, copy, a), workspace=terms.workspace.plus(size)))
    return with_copies(inner, (), [launch], (), size)
