"""What a problem should give, computed in float64 from its definition, at every output element or a sample."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from threadpoolctl import ThreadpoolController

from tilewright import Problem

from ...ops import lowering_of
from ...ops.definition import Array, Picks, Tensor

_thread_pools = ThreadpoolController()
_erfc = np.frompyfunc(math.erfc, 1, 1)
_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "none": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: x / 2 * np.asarray(_erfc(-x / math.sqrt(2)), np.float64),
    "gelu_tanh": lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))),
    "silu": lambda x: x / (1 + np.exp(-x)),
}


@dataclass(frozen=True)
class Reference:
    """The unrounded result, with the magnitudes that its error bound is made of."""

    value: Array
    #: `|alpha * scales| * (|a| @ |b|)`
    products: Array
    #: The sum of the magnitudes of the epilogue's three terms.
    terms: Array


def depth(problem: Problem) -> int:
    """How many products one output element sums."""
    return lowering_of(problem.op).definition.depth(problem)


def every_element(problem: Problem) -> Picks:
    return [np.arange(extent) for extent in problem.operands["out"].shape]


def sampled_elements(problem: Problem, reads: int) -> Picks:
    """Both ends of every axis and random places between, as many as about `reads` input elements can give."""
    shape = problem.operands["out"].shape
    columns = lowering_of(problem.op).definition.column_axis(problem)
    counts = list(shape)

    def cost() -> int:
        rows = math.prod(counts[1:]) // max(counts[columns], 1)
        return counts[0] * (rows + counts[columns]) * depth(problem) + 4 * math.prod(counts)

    while cost() > reads and max(counts) > 2:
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
        accumulated = lowering_of(problem.op).definition.accumulated(problem, tensors, picks)
        first, *others = accumulated.terms
        value = _ACTIVATIONS[problem.activation](sum(others, first))
        return Reference(value, accumulated.products, sum(map(abs, others), abs(first)))
