"""A layer of experts in float64, from its definition, and the choices of experts that it is tried with."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from tilewright import ExpertsProblem, GroupedGemmProblem, Problem
from tilewright.operand import Operand, dense_strides
from tilewright.weights import CODES

from ..definition import Arithmetic, Array, Bounds, Chain, Definition, Picks, Tensor
from ..grouped_gemm.reference import matrix_products
from ..weight_reference import FINEST_WEIGHT, matrix_of

_SAMPLE_COLUMNS = 64


def _usual(problem: ExpertsProblem, random: np.random.Generator) -> Array:
    """All experts are as likely, and a token chooses none twice while there are others."""
    tokens = min(problem.tokens, 2**22 // max(problem.experts, 1))
    orders = random.random((tokens, max(problem.experts, 1))).argsort(axis=1)
    return np.resize(orders[:, np.arange(problem.top) % orders.shape[1]], (problem.tokens, problem.top))


def _with_strangers(problem: ExpertsProblem, random: np.random.Generator) -> Array:
    """A third of the ids name no expert. The last of those would, if it were cut to 32 bits."""
    limits = np.iinfo(f"int{problem.ids_dtype[1:]}")
    strangers = [-1, problem.experts, limits.min, limits.max, 2**32 if limits.bits > 32 else -2]
    ids = _usual(problem, random)
    return np.where(random.random(ids.shape) < 1 / 3, random.choice(strangers, ids.shape), ids)


#: Each gives ids. The first is what a balanced router gives.
_IDS: tuple[Callable[[ExpertsProblem, np.random.Generator], Array], ...] = (
    _usual,
    _with_strangers,
    lambda problem, random: _usual(problem, random) // 3 * 3 + 1,  # experts with no token, and some chosen twice
    lambda problem, _: np.full((problem.tokens, problem.top), problem.experts // 2),
    lambda problem, random: random.geometric(0.5, (problem.tokens, problem.top)) - 1,
)


def _chosen_arrays(problem: ExpertsProblem, integers: bool, seed: int) -> dict[str, Array]:
    """x is small enough for two products in a row to stay within f16, and for a gate to have a slope."""
    random, shape = np.random.default_rng(seed), (problem.tokens, problem.top)
    ids = _IDS[seed % len(_IDS)](problem, random)
    scale = 2.0 ** -math.ceil(math.log2(max(problem.hidden, 1)) / 2 + 2 * integers)
    scale /= 2 ** (CODES[problem.weight].bits - 3) if problem.weight and integers else 1
    count = min(problem.tokens * problem.hidden, 1_000_003)
    drawn = random.integers(-5, 6, count) if integers else random.standard_normal(count)
    x = np.where(abs(drawn * scale) < 2.0**-14, 0, drawn * scale).astype(np.float32)  # gfx90a flushes f16 subnormals
    weights = 2.0 ** random.integers(-3, 1, shape) * random.choice([-1, 1], shape) if integers else random.random(shape)
    return {"x": np.resize(x, (problem.tokens, problem.hidden)), "ids": ids, "weights": weights.astype(np.float32)}


def _sorted_choices(problem: ExpertsProblem, tensors: Mapping[str, Tensor], tokens: Array) -> tuple[Array, ...]:
    """Of each choice of these tokens that names an expert: the token's place among them, the turn, and the expert."""
    ids = tensors["ids"].take(tokens[:, None], np.arange(problem.top))
    places, turns = np.nonzero((ids >= 0) & (ids < problem.experts))
    order = np.argsort(ids[places, turns], kind="stable")
    return places[order], turns[order], ids[places, turns][order].astype(np.int64)


def _first(problem: ExpertsProblem, tensors: Mapping[str, Tensor], picks: Picks) -> tuple[Problem, dict[str, Tensor]]:
    places, _, experts = _sorted_choices(problem, tensors, picks[0])
    operands = [each._replace(strides=None) for each in problem.formula_operands]
    first = GroupedGemmProblem(
        m=len(places), n=problem.gate_up_columns, k=problem.hidden, groups=problem.experts, dtype=problem.dtype,
        bias=problem.bias, epilogue=problem.epilogue, formula_operands=tuple(operands), gating=problem.gating,
        precision=problem.precision, **problem.storage._asdict(),
    )  # fmt: skip
    rows = tensors["x"].take(picks[0][places, None], np.arange(problem.hidden))
    ends = np.searchsorted(experts, np.arange(problem.experts), "right")
    found = {"a": _tensor(rows[None]), "b": tensors["gate_up"], "offsets": _tensor(ends)}
    found |= {
        name.replace("gate_up", "b"): tensors[name]
        for name in problem.operands
        if problem.weight and name.startswith("gate_up_")
    }
    found["out"] = _tensor(np.zeros((1, len(places), problem.intermediate)))
    for each in problem.formula_operands:
        if each.dtype:
            line = tensors[problem.buffer_of(each.name)].take(np.arange(problem.intermediate))
            found[first.buffer_of(each.name)] = Tensor(Operand((1, 1, len(line)), (0, 0, 1), each.dtype), line)
    return first, found | ({"bias": tensors["bias"]} if problem.bias else {})


def _tensor(values: Array) -> Tensor:
    return Tensor(Operand(values.shape, dense_strides(values.shape), "f32"), values.ravel())


def _rest(
    problem: ExpertsProblem, tensors: Mapping[str, Tensor], picks: Picks, inner: Bounds, arithmetic: Arithmetic
) -> Bounds:
    """The second product, rounded to x's type, and then the sum in f32 over each token's turns, in order."""
    (tokens, columns), (low, high) = picks, (each[0] for each in inner)
    places, turns, experts = _sorted_choices(problem, tensors, tokens)
    if problem.dtype == "f16" and not arithmetic.is_exact:  # gfx90a's matrix cores flush subnormals
        low, high = (
            np.where(abs(low) < 2.0**-14, low.clip(max=0), low),
            np.where(abs(high) < 2.0**-14, high.clip(0), high),
        )
    finest = FINEST_WEIGHT if problem.weight else 1
    middle, reach = low / 2 + high / 2, high / 2 - low / 2
    parts = np.zeros((2, len(tokens), problem.top, len(columns)), np.float32)
    for expert in np.unique(experts):
        rows = np.flatnonzero(experts == expert)
        stacked = np.concatenate([middle[rows], reach[rows]])
        both = matrix_products(
            stacked, matrix_of(problem, tensors, "down"), expert, np.arange(problem.intermediate), columns
        )
        sums, (magnitudes, spread) = both[0][: len(rows)], np.split(both[1], 2)
        if problem.down_bias:
            bias = tensors["down_bias"].take(np.array(expert), columns)
            sums, magnitudes = sums + bias, magnitudes + abs(bias)
        if not (arithmetic.is_exact and not spread.any() and _fits_f32(middle[rows], magnitudes / finest)):
            spread = spread + arithmetic.sum_error * (magnitudes + spread)
        weights = tensors["weights"].take(tokens[places[rows]], turns[rows])[:, None]
        ends = [(sums - spread) * weights, (sums + spread) * weights]
        is_unbounded = np.isinf(stacked).reshape(2, len(rows), -1).any((0, 2))[:, None]
        for side, (pick, anything) in enumerate(((np.minimum, -np.inf), (np.maximum, np.inf))):
            end = np.where(is_unbounded, anything, pick(*ends))
            parts[side, places[rows], turns[rows]] = arithmetic.rounded(end.astype(np.float32))
    total = sum(parts.transpose(2, 0, 1, 3), np.zeros((2, len(tokens), len(columns)), np.float32))
    return total[0].astype(np.float64), total[1].astype(np.float64)


def _fits_f32(factors: Array, magnitudes: Array) -> bool:
    """Whether every partial sum of these factors times integers is exact."""
    step = 2.0 ** (math.frexp(magnitudes.max(initial=1, where=np.isfinite(magnitudes)))[1] - 24)
    return step <= 1 and not np.any(np.nan_to_num(factors % step))


def _sample_shape(problem: ExpertsProblem, reads: int) -> tuple[int, ...]:
    """One element takes all of the first product of its token, so tokens are few."""
    for_a_token = problem.top * problem.hidden * problem.gate_up_columns
    return max(4 * reads // max(for_a_token, 1), 2), _SAMPLE_COLUMNS


def _used_shares(problem: ExpertsProblem) -> dict[str, float]:
    chosen = len(np.unique(_usual(problem, np.random.default_rng(0))))
    return dict.fromkeys(("gate_up", "down"), chosen / max(problem.experts, 1))


DEFINITION = Definition(
    accumulated=Chain(_first, _rest),
    column_axis=lambda _: 1,
    nonfinite_inputs=lambda _: ("x",),
    affordable_flops=5 * 10**9,
    chosen_arrays=_chosen_arrays,
    sample_shape=_sample_shape,
    used_shares=_used_shares,
)
