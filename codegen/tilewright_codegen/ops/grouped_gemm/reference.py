"""The grouped product in float64, from its definition, and the group sizes that it is tried with."""

from collections.abc import Callable, Mapping

import numpy as np

from tilewright import GroupedGemmProblem

from ..definition import Accumulated, Array, Definition, Picks, Tensor
from ..weight_reference import Factor, in_order_of, matrix_of, outer_scale

_MOST_ELEMENTS_AT_ONCE = 1 << 21
_SAMPLE_GROUPS, _SAMPLE_SIDE = 8, 128


def _ends_of(shares: Array, rows: int, random: np.random.Generator) -> Array:
    return np.cumsum(random.multinomial(rows, shares / shares.sum()))


def _usual(groups: int, rows: int, random: np.random.Generator) -> Array:
    return _ends_of(np.ones(groups), rows, random)


def _with_empty_groups(groups: int, rows: int, random: np.random.Generator) -> Array:
    """The first, the last, and two in a row."""
    shares = (np.arange(groups) % 3 == 1) & (np.arange(groups) < groups - 1)
    return _ends_of(shares if shares.any() else np.arange(groups) == groups - 1, rows, random)


def _wild(groups: int, rows: int, random: np.random.Generator) -> Array:
    """Ends that are negative, fall, and pass the rows."""
    ends = _usual(groups, rows, random)
    ends[1::3] //= 2
    ends[0], ends[-1], ends[max(groups - 2, 0)] = -(2**31), 1, 2**31 - 1
    return ends


#: Each gives the offsets for a number of groups and of rows. The first is what a balanced router gives.
_OFFSETS: tuple[Callable[[int, int, np.random.Generator], Array], ...] = (
    _usual,
    _with_empty_groups,
    lambda groups, rows, random: _usual(groups, rows * 2 // 3, random),
    lambda groups, rows, _: np.where(np.arange(groups) < groups // 2, 0, rows),
    _wild,
    lambda groups, rows, _: np.arange(1, groups + 1) * rows // groups,
    lambda groups, rows, random: _ends_of(0.5 ** np.arange(groups), max(rows - 1, 0), random),
)


def _chosen_arrays(problem: GroupedGemmProblem, _integers: bool, seed: int) -> dict[str, Array]:
    if not problem.groups:
        return {}
    return {"offsets": _OFFSETS[seed % len(_OFFSETS)](problem.groups, problem.rows, np.random.default_rng(seed))}


def _bounds(problem: GroupedGemmProblem, tensors: Mapping[str, Tensor]) -> Array:
    """An end counts as no less than those before it, and no more than the rows."""
    ends = tensors["offsets"].take(np.arange(problem.groups)).clip(0, problem.rows)
    return np.maximum.accumulate(np.r_[0, ends]).astype(np.int64)


def matrix_products(a: Array, b: Factor, matrix: int, along_k: Array, columns: Array) -> tuple[Array, Array]:
    """`a @ b[matrix]` and `|a| @ |b[matrix]|`, at some rows and columns of b, of which it holds few at a time."""
    sums, magnitudes = np.zeros((2, len(a), len(columns)))
    a = in_order_of(b, np.array(matrix), a)
    step = max(_MOST_ELEMENTS_AT_ONCE // max(len(along_k), 1), 1)
    for first in range(0, len(columns), step):
        at = slice(first, first + step)
        part = b.take(np.array(matrix), along_k[:, None], columns[at])
        sums[:, at], magnitudes[:, at] = a @ part, abs(a) @ abs(part)
    return sums, magnitudes


def _accumulated(problem: GroupedGemmProblem, tensors: Mapping[str, Tensor], picks: Picks) -> Accumulated:
    (matrices, rows, columns), at, bounds = picks, np.ix_(*picks), _bounds(problem, tensors)
    sums, magnitudes, bias = np.zeros((3, *map(len, picks)))
    owners = np.searchsorted(bounds, rows, "right") - 1
    for index, group in enumerate(np.unique(owners[owners < problem.groups]) if problem.by_rows else matrices):
        inside = owners == group if problem.by_rows else np.full(len(rows), True)
        along_k = np.arange(problem.k) if problem.by_rows else np.arange(bounds[group], bounds[group + 1])
        place, matrix = ((0, inside), group) if problem.by_rows else ((index, inside), 0)
        a = matrix_of(problem, tensors, "a").take(np.array(0), rows[inside, None], along_k)
        sums[place], magnitudes[place] = matrix_products(a, matrix_of(problem, tensors, "b"), matrix, along_k, columns)
        if problem.bias:
            bias[place] = tensors["bias"].take(np.array(group), columns)
    scale = outer_scale(problem, tensors, *at[1:])
    terms = [scale * sums]
    if problem.beta:
        terms.append(float(np.float32(problem.beta)) * tensors["out"].take(*at))
    return Accumulated([*terms, bias] if problem.bias else terms, abs(scale) * magnitudes)


def _untouched(problem: GroupedGemmProblem, tensors: Mapping[str, Tensor], picks: Picks) -> Array:
    last_end = _bounds(problem, tensors)[-1] if problem.by_rows else problem.m
    return np.asarray(np.ix_(*picks)[1] >= last_end)


def _sample_shape(problem: GroupedGemmProblem, reads: int) -> tuple[int, ...]:
    """By rows, each picked row may have a matrix of its own. By weights, a group sums only its share of k."""
    if not problem.by_rows:
        side = min(max(reads // (2 * _SAMPLE_GROUPS * max(problem.gemm_sizes[3], 1)), 2), _SAMPLE_SIDE)
        return _SAMPLE_GROUPS, side, side
    lines = max(reads // max(problem.k, 1), 4)
    rows = min(lines // 4 + 2, problem.m)
    return 1, rows, max(2 * lines // max(min(rows, problem.groups), 1), 4)


def _used_shares(problem: GroupedGemmProblem) -> dict[str, float]:
    if not (problem.by_rows and problem.groups):
        return {}
    sizes = np.diff(_chosen_arrays(problem, False, 0)["offsets"], prepend=0)
    return {"b": np.count_nonzero(sizes) / problem.groups}


DEFINITION = Definition(
    accumulated=_accumulated,
    column_axis=lambda _: 2,
    nonfinite_inputs=lambda problem: ("a",) if problem.weight else ("a", "b"),
    affordable_flops=2 * 10**10,
    chosen_arrays=_chosen_arrays,
    untouched=_untouched,
    sample_shape=_sample_shape,
    used_shares=_used_shares,
)
