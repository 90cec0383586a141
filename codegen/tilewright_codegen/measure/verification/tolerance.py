"""Which results count as right: the interval that each output element must lie in."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from tilewright import Plan, Problem
from tilewright.dtypes import DTYPES, TF32, is_integer, numpy_dtype

from ...ops import lowering_of
from ...ops.definition import Arithmetic, Array, Bounds, Chain, Picks, Tensor
from ..opening import target_data
from . import reference
from .intervals import Interval, evaluate

_UNIT = 2.0**-24
_F64_UNIT = 2.0**-52  # twice its own, since the reference rounds as much as the kernel
#: The `c` of the bound `c * sqrt(k) * 2^-24 * (|a| @ |b|)`. Matrix cores truncate their sums, where FMA rounds;
#: some keep only 14 bits of a sum of fp8 products.
ERROR_FACTOR = {"f32": 2, "f16": 4, "bf16": 4, "i8": 0, "f8e4m3": 2048, "f8e4m3fnuz": 2048, "f64": 4, TF32: 4}
#: Of a product whose two factors are each rounded to the 11 bits of TF32.
TF32_ERROR = (1 + 2.0**-11) ** 2 - 1
_EPILOGUE_ROUNDINGS = 6
_ACTIVATION_ERROR = 16  # in units of 2^-24 of the argument
_STEEPEST_SLOPE = 1.13  # GELU's


@dataclass(frozen=True)
class Verdict:
    """The largest difference from the reference, and what is wrong, if anything."""

    max_error: float = 0.0
    fault: str | None = None
    #: How many elements were compared.
    elements: int = 0

    @property
    def correct(self) -> bool:
        return self.fault is None


class Expected:
    """The reference at the picked elements, moved each way by its error bound and then rounded once."""

    def __init__(self, problem: Problem, tensors: Mapping[str, Tensor], picks: Picks, integers: bool) -> None:
        result = reference.compute(problem, tensors, picks)
        self.picks = picks
        self._has_exact_terms = all(_is_exact(problem, integers, each) for each in result.accumulators.values())
        #: Whether `rounded` is the only right result, on a device with exact sums.
        self.exact = self._has_exact_terms and not problem.formula and problem.activation in ("none", "relu")
        self._is_kept = lowering_of(problem.op).definition.untouched(problem, tensors, picks)
        self._value = result.value
        if self._is_kept.any():
            self._value = np.where(self._is_kept, tensors["out"].take(*np.ix_(*picks)), result.value)
        self.rounded = rounded(self._value, problem.out_dtype)
        self._problem, self._result = problem, result
        self.further = lowering_of(problem.op).definition.further_outputs(problem, tensors, picks)
        self._allowed: dict[bool, Interval] = {}

    def allowed(self, exact_sums: bool = True) -> Interval:
        """The right results, as float64. Without `exact_sums`, integer data gets the bound of any other."""
        exact, dtype = self._has_exact_terms and exact_sums, self._problem.out_dtype
        if exact not in self._allowed:
            bounds = self._unrounded(exact)
            if self._is_kept.any():
                pairs = zip(Interval.around(self._value), bounds, strict=True)
                bounds = Interval(*(np.where(self._is_kept, *pair) for pair in pairs))
            low, high, nan = (np.broadcast_to(each, self.rounded.shape) for each in bounds)
            low, high = (rounded(end, dtype).astype(np.float64) for end in (low, high))
            self._allowed[exact] = Interval(low, high, nan)
        return self._allowed[exact]

    def _unrounded(self, exact: bool) -> Interval:
        problem, result = self._problem, self._result
        if problem.formula is None:
            return Interval.around(
                result.value, 0 if exact and self.exact else _slack(problem, result.accumulators["acc"])
            )
        names = {
            name: Interval.around(each.value, 0 if exact else _slack(problem, each))
            for name, each in result.accumulators.items()
        }
        return evaluate(problem.formula.tree, {**names, **result.operands}, DTYPES[problem.dtype].real_type)

    def judge(self, result: Array, exact_sums: bool = True) -> Verdict:
        lows, highs, may_be_nan = self.allowed(exact_sums)
        to_integers = is_integer(self._problem.out_dtype)
        with np.errstate(invalid="ignore"):
            got = result.astype(np.float64)
            right = (lows <= got) & (got <= highs) | may_be_nan & (got == 0 if to_integers else np.isnan(got))
            errors = abs(got - (self.rounded if to_integers else _saturated(self._value, self._problem.out_dtype)))
        max_error = float(errors.max(initial=0, where=np.isfinite(errors)))
        if right.all():
            return Verdict(max_error, None, right.size)
        wrong = np.argwhere(~right)
        first = tuple(wrong[0])

        def place(index: Array) -> list[int]:
            return [int(axis[position]) for axis, position in zip(self.picks, index, strict=True)]

        low, high = lows[first], highs[first]
        wanted = f"in [{low:.9g}, {high:.9g}]" if low < high else f"{low:.9g}"
        return Verdict(
            max_error,
            f"out{place(wrong[0])} is {got[first]:.9g}, not {wanted}; {len(wrong):,} of {right.size:,} elements "
            f"are wrong, from {place(wrong.min(0))} to {place(wrong.max(0))}",
            right.size,
        )


class _Chained(Expected):
    """Whatever the first product may rightly give goes through the rest of the operation."""

    def __init__(
        self, problem: Problem, tensors: Mapping[str, Tensor], picks: Picks, integers: bool, chain: Chain
    ) -> None:
        first, first_tensors = chain.first(problem, tensors, picks)
        self._first = Expected(first, first_tensors, reference.every_element(first), integers)
        self._rest = cache(partial(self._bounds, partial(chain.rest, problem, tensors, picks)))
        self.picks, self.exact, self.further = picks, False, {}
        self._problem, self._has_exact_terms, self._is_kept = problem, integers, np.array(False)
        self._allowed = {}
        low, high, _ = self._rest(integers)
        with np.errstate(invalid="ignore"):
            self._value = np.where(low == high, low, low / 2 + high / 2)
        self.rounded = rounded(self._value, problem.out_dtype)

    def _unrounded(self, exact: bool) -> Interval:
        return self._rest(exact)

    def _bounds(self, rest: Callable[[Bounds, Arithmetic], Bounds], exact: bool) -> Interval:
        """Between -infinity and infinity, NaN is right too."""
        problem, (low, high, nan) = self._problem, self._first.allowed(exact)
        is_open = nan & ~np.isnan(low)
        units = _product_error(problem) + _EPILOGUE_ROUNDINGS
        arithmetic = Arithmetic(lambda values: rounded(values, problem.dtype).astype(np.float64), _UNIT * units, exact)
        with np.errstate(all="ignore"):
            low, high = rest((np.where(is_open, -np.inf, low), np.where(is_open, np.inf, high)), arithmetic)
        only_nan = np.isnan(low) & np.isnan(high)
        low = np.where(np.isnan(low) & ~only_nan, -np.inf, low)
        high = np.where(np.isnan(high) & ~only_nan, np.inf, high)
        return Interval(low, high, only_nan | (np.isinf(low) & np.isinf(high) & (low < high)))


def expected_of(problem: Problem, tensors: Mapping[str, Tensor], picks: Picks, integers: bool) -> Expected:
    steps = lowering_of(problem.op).definition.accumulated
    if isinstance(steps, Chain):
        return _Chained(problem, tensors, picks, integers, steps)
    return Expected(problem, tensors, picks, integers)


def exact_fault(name: str, result: Array, picks: Picks, wanted: Array) -> str | None:
    """What is wrong with the picked elements of an output that has one right result."""
    wrong = np.argwhere((result != wanted) & ~(np.isnan(result) & np.isnan(wanted)))
    if not len(wrong):
        return None
    first = tuple(wrong[0])
    place = [int(axis[position]) for axis, position in zip(picks, first, strict=True)]
    return f"{name}{place} is {result[first]:.9g}, not {wanted[first]:.9g}; {len(wrong):,} elements are wrong"


def has_exact_sums(plan: Plan) -> bool:
    """Whether the plan's device sums small integers without error, as the emulator does for every target."""
    if plan.device.place.kind == "emulated":
        return True
    return plan.problem.dtype not in target_data(plan.device, plan.target).inexact_sums


def rounded(values: Array, dtype: str) -> Array:
    """Rounds to nearest even. Integers and fp8 saturate; NaN stays NaN, or is 0 in an integer."""
    values = _saturated(values, dtype)
    with np.errstate(over="ignore", invalid="ignore"):
        return (np.nan_to_num(np.rint(values)) if is_integer(dtype) else values).astype(numpy_dtype(dtype))


def _saturated(values: Array, dtype: str) -> Array:
    """A type with no infinity stops at its largest value."""
    limits: np.iinfo[np.integer] | np.finfo[np.floating]
    if is_integer(dtype):
        limits = np.iinfo(numpy_dtype(dtype))
    elif np.isinf(np.float32(np.inf).astype(numpy_dtype(dtype))):
        return values
    else:
        limits = _float_limits(dtype)
    return values.clip(float(limits.min), float(limits.max))


def _float_limits(dtype: str) -> "np.finfo[np.floating]":
    import ml_dtypes

    limits: np.finfo[np.floating] = ml_dtypes.finfo(numpy_dtype(dtype))
    return limits


def _is_exact(problem: Problem, integers: bool, result: reference.Accumulator) -> bool:
    """Whether no step before the activation or the formula may round: with integer data, scales are powers of two."""
    scaled = "scale_a" in problem.operands or "scale_b" in problem.operands or bool(problem.weight)
    if is_integer(problem.out_dtype) and problem.alpha.is_integer() and problem.beta.is_integer() and not scaled:
        return integers or not problem.bias or is_integer(problem.bias_dtype)
    finest = max(problem.alpha.as_integer_ratio()[1] * (32 if scaled else 1), problem.beta.as_integer_ratio()[1])
    return integers and bool(result.terms.max(initial=0, where=np.isfinite(result.terms)) * finest <= 2**24)


def _weight_error(problem: Problem) -> float:
    """In units: a quantised weight may be rounded to the inputs' type."""
    is_widened = problem.weight and not DTYPES[problem.dtype].is_fp8
    return float(_float_limits(problem.dtype).eps) / 2 / _UNIT if is_widened else 0


def _product_error(problem: Problem) -> float:
    """In units of `|a| @ |b|`: that of the sum, and that of rounding an input first."""
    if problem.precision == TF32:
        return ERROR_FACTOR[TF32] * math.sqrt(problem.sum_length) + TF32_ERROR / _UNIT
    return ERROR_FACTOR[problem.dtype] * math.sqrt(problem.sum_length) + _weight_error(problem)


def _slack(problem: Problem, result: reference.Accumulator) -> Array:
    units = _product_error(problem) * result.products + _EPILOGUE_ROUNDINGS * result.terms
    if problem.activation not in ("none", "relu"):
        units = _STEEPEST_SLOPE * units + _ACTIVATION_ERROR * result.terms
    return np.asarray(np.nan_to_num((_F64_UNIT if problem.dtype == "f64" else _UNIT) * units, posinf=0))
