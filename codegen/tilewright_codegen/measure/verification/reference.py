"""What a problem should give, computed in float64 from its definition, at every output element or a sample."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from threadpoolctl import ThreadpoolController

from tilewright import Problem

from ...ops import lowering_of
from ...ops.definition import Array, Chain, Picks, Tensor
from .functions import CURVES
from .intervals import Interval, evaluate

_thread_pools = ThreadpoolController()


@dataclass(frozen=True)
class Accumulator:
    """What an activation or a formula is given, unrounded, with the magnitudes that its error bound is made of."""

    value: Array
    #: `|alpha * scales| * (|a| @ |b|)`
    products: Array
    #: The sum of the magnitudes of the epilogue's three terms.
    terms: Array


@dataclass(frozen=True)
class Reference:
    """The unrounded result, and what it was made from, under the names that a formula uses."""

    value: Array
    accumulators: Mapping[str, Accumulator]
    operands: Mapping[str, Interval]


def every_element(problem: Problem) -> Picks:
    return [np.arange(extent) for extent in problem.operands["out"].shape]


def sampled_elements(problem: Problem, reads: int) -> Picks:
    """Both ends of every axis and random places between, as many as about `reads` input elements can give."""
    shape = problem.operands["out"].shape
    definition = lowering_of(problem.op).definition
    columns, wanted = definition.column_axis(problem), definition.sample_shape(problem, reads)
    counts = list(map(min, shape, wanted or shape))

    def cost() -> int:
        rows = math.prod(counts[1:]) // max(counts[columns], 1)
        return counts[0] * (rows + counts[columns]) * problem.sum_length + 4 * math.prod(counts)

    while not wanted and cost() > reads and max(counts) > 2:
        longest = counts.index(max(counts))
        counts[longest] = counts[longest] * 3 // 4
    random = np.random.default_rng(0)
    return [
        np.sort(np.r_[0, 1 + random.choice(extent - 2, count - 2, replace=False), extent - 1])
        if count < extent
        else np.arange(extent)
        for count, extent in zip(counts, shape, strict=True)
    ]


def compute(problem: Problem, tensors: Mapping[str, Tensor], picks: Picks) -> Reference:
    """The result at the picked elements. `tensors["out"]` holds what `out` held before the call."""
    # BLAS threads would go on spinning, on the cores of whatever is timed next.
    with np.errstate(all="ignore"), _thread_pools.limit(limits=1, user_api="blas"):
        accumulators = {name: _accumulator(problem, tensors, at) for name, at in _product_picks(problem, picks).items()}
        if problem.formula is None:
            return Reference(CURVES[problem.activation].value(accumulators["acc"].value), accumulators, {})
        operands = {
            each.name: Interval.around(tensors[problem.buffer_of(each.name)].take(*np.ix_(*picks)))
            if each.value is None
            else Interval.of_number(each.value)
            for each in problem.formula_operands
        }
        exact = {name: Interval.around(each.value) for name, each in accumulators.items()}
        low, high, _ = evaluate(problem.formula.tree, exact | operands, "f64")
        value = np.broadcast_to(np.where(low == high, low, low / 2 + high / 2), tuple(map(len, picks)))
        return Reference(value, accumulators, operands)


def _product_picks(problem: Problem, picks: Picks) -> dict[str, Picks]:
    """Where the picked elements of the output come from in the product, which a gate makes twice as wide."""
    if not (problem.formula and problem.formula.is_gated):
        return {"acc": picks}
    axis = lowering_of(problem.op).definition.column_axis(problem)
    columns, width = picks[axis], problem.operands["out"].shape[axis]
    gate, up = (2 * columns, 2 * columns + 1) if problem.gating == "pairs" else (columns, columns + width)
    return {name: [*picks[:axis], at, *picks[axis + 1 :]] for name, at in (("gate", gate), ("up", up))}


def _accumulator(problem: Problem, tensors: Mapping[str, Tensor], picks: Picks) -> Accumulator:
    accumulate = lowering_of(problem.op).definition.accumulated
    assert not isinstance(accumulate, Chain)
    accumulated = accumulate(problem, tensors, picks)
    first, *others = accumulated.terms
    return Accumulator(sum(others, first), accumulated.products, sum(map(abs, others), abs(first)))
