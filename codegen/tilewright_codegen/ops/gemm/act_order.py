"""A weight in act-order has its rows sorted by group, so its product reads a copy of A whose columns follow them."""

from collections.abc import Callable
from dataclasses import replace

from tilewright.dtypes import ITEMSIZE
from tilewright.problems import FULL_ALIGNMENT
from tilewright.weights.storage import ORDER

from ...contract import WORKSPACE_ALIGNMENT
from ...recipe import Pointer, Solution, either, field, round_up, where
from ...support import with_copies
from ...support.reorder import reorder_launch
from ...targets import Target
from .terms import GemmTerms


def with_act_order(target: Target, terms: GemmTerms, solve: Callable[[GemmTerms], Solution]) -> Solution:
    assert terms.weights
    a, is_sorted, itemsize = terms.a, field("act_order") != 0, ITEMSIZE[terms.a.dtype]
    pitch = round_up(terms.k, FULL_ALIGNMENT // itemsize)
    strides = {"row_stride": pitch, "column_stride": 1, "batch_stride": terms.m * pitch}
    copy = replace(a, pointer=terms.workspace, align=FULL_ALIGNMENT, **strides)
    size = where(is_sorted, round_up(terms.batch * terms.m * pitch * itemsize, WORKSPACE_ALIGNMENT), 0)
    order = Pointer(f"b{ORDER}"), where(terms.weights.is_batched, terms.k, 0)
    launch = reorder_launch(target, a, copy, *order, batch=terms.batch, when=is_sorted)
    inner = solve(replace(terms, a=either(is_sorted, copy, a), workspace=terms.workspace.plus(size)))
    return with_copies(inner, (), [launch], (), size)
