"""Which results count as right: the interval that each output element must lie in."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from tilewright import Plan, Problem
from tilewright.dtypes import DTYPES, is_integer, numpy_dtype

from ...ops.definition import Array, Picks, Tensor
from ..opening import target_data
from . import reference
from .intervals import Interval, evaluate

_UNIT = 2.0**-24
#: The `c` of the bound `c * sqrt(k) * 2^-24 * (|a| @ |b|)`. Matrix cores truncate their sums, where FMA rounds;
#: some keep only 14 bits of a sum of fp8 products.
ERROR_FACTOR = {"f32": 2, "f16": 4, "bf16": 4, "i8": 0, "f8e4m3": 2048, "f8e4m3fnuz": 2048}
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
        self.rounded = rounded(result.value, problem.out_dtype)
        self._problem, self._result = problem, result
        self._allowed: dict[bool, Interval] = {}

    def allowed(self, exact_sums: bool = True) -> Interval:
        """The right results, as float64. Without `exact_sums`, integer data gets the bound of any other."""
        exact, dtype = self._has_exact_terms and exact_sums, self._problem.out_dtype
        if exact not in self._allowed:
            low, high, nan = (np.broadcast_to(each, self.rounded.shape) for each in self._unrounded(exact))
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
            errors = abs(
                got - (self.rounded if to_integers else _saturated(self._result.value, self._problem.out_dtype))
            )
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
    if is_integer(dtype):
        limits = np.iinfo(numpy_dtype(dtype))
    elif np.isinf(np.float32(np.inf).astype(numpy_dtype(dtype))):
        return values
    else:
        limits = ml_dtypes.finfo(numpy_dtype(dtype))
    return values.clip(float(limits.min), float(limits.max))


def _is_exact(problem: Problem, integers: bool, result: reference.Accumulator) -> bool:
    """Whether no step before the activation or the formula may round: with integer data, scales are powers of two."""
    scaled = "scale_a" in problem.operands or "scale_b" in problem.operands or bool(problem.weight)
    if is_integer(problem.out_dtype) and problem.alpha.is_integer() and problem.beta.is_integer() and not scaled:
        return integers or not problem.bias or is_integer(problem.bias_dtype)
    finest = max(problem.alpha.as_integer_ratio()[1] * (16 if scaled else 1), problem.beta.as_integer_ratio()[1])
    return integers and bool(result.terms.max(initial=0, where=np.isfinite(result.terms)) * finest <= 2**24)


def _slack(problem: Problem, result: reference.Accumulator) -> Array:
    units = ERROR_FACTOR[problem.dtype] * math.sqrt(problem.sum_length) * result.products
    if problem.weight:  # each weight may be rounded to the inputs' type
        units += float(ml_dtypes.finfo(numpy_dtype(problem.dtype)).eps) / 2 / _UNIT * result.products
    units += _EPILOGUE_ROUNDINGS * result.terms
    if problem.activation not in ("none", "relu"):
        units = _STEEPEST_SLOPE * units + _ACTIVATION_ERROR * result.terms
    return np.asarray(np.nan_to_num(_UNIT * units, posinf=0))
