"""Which results count as right: the interval that each output element must lie in."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tilewright import Plan, Problem
from tilewright.dtypes import is_integer, numpy_dtype

from ...ops.definition import Array, Picks, Tensor
from ..opening import target_data
from . import reference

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
        self.exact = _is_exact(problem, integers, result)
        self.rounded = rounded(result.value, problem.out_dtype)
        self._problem, self._result = problem, result

    @cached_property
    def _interval(self) -> tuple[Array, Array, Array]:
        """The least, the true and the greatest value."""
        value, dtype = self._result.value, self._problem.out_dtype
        slack = np.where(np.isfinite(value), _slack(self._problem, self._result), 0)
        low, high = (rounded(bound, dtype).astype(np.float64) for bound in (value - slack, value + slack))
        return low, self.rounded.astype(np.float64) if is_integer(dtype) else value, high

    def judge(self, result: Array, exact_sums: bool = True) -> Verdict:
        """Without `exact_sums`, integer data gets the bound of any other."""
        lows, values, highs = (self.rounded.astype(np.float64),) * 3 if self.exact and exact_sums else self._interval
        with np.errstate(invalid="ignore"):
            got = result.astype(np.float64)
            right = (lows <= got) & (got <= highs) | np.isnan(got) & np.isnan(values)
            errors = abs(got - values)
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
    """Rounds to nearest even. Integers saturate."""
    if is_integer(dtype):
        limits = np.iinfo(numpy_dtype(dtype))
        values = np.nan_to_num(np.rint(values)).clip(limits.min, limits.max)
    with np.errstate(over="ignore", invalid="ignore"):
        return values.astype(numpy_dtype(dtype))


def _is_exact(problem: Problem, integers: bool, result: reference.Reference) -> bool:
    """Whether no step before the last may round: with integer data, scales are powers of two."""
    if problem.activation not in ("none", "relu"):
        return False
    scaled = "scale_a" in problem.operands or "scale_b" in problem.operands
    if is_integer(problem.out_dtype) and problem.alpha.is_integer() and problem.beta.is_integer() and not scaled:
        return integers or not problem.bias or is_integer(problem.bias_dtype)
    finest = max(problem.alpha.as_integer_ratio()[1] * (16 if scaled else 1), problem.beta.as_integer_ratio()[1])
    return integers and bool(result.terms.max(initial=0, where=np.isfinite(result.terms)) * finest <= 2**24)


def _slack(problem: Problem, result: reference.Reference) -> Array:
    units = ERROR_FACTOR[problem.dtype] * math.sqrt(reference.depth(problem)) * result.products
    units += _EPILOGUE_ROUNDINGS * result.terms
    if problem.activation not in ("none", "relu"):
        units = _STEEPEST_SLOPE * units + _ACTIVATION_ERROR * result.terms
    return np.asarray(np.nan_to_num(_UNIT * units, posinf=0))
