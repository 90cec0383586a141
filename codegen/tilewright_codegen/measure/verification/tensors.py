"""Test data: the values that checks and timings draw."""

import functools

import numpy as np

from tilewright.dtypes import is_integer, numpy_dtype
from tilewright.weights import CODES

from ...ops.definition import Array
from .weight_values import weight_role, weight_values

# A prime, so that an index that is off by rows, tiles or 2^32 lands on another value.
_PERIOD = 524_309


@functools.cache
def values_for(role: str, dtype: str, integers: bool) -> Array:
    """One period of data for an `input`, a `scale`, or an `addend` (a bias, or the old output)."""
    random = np.random.default_rng(list(f"{role} {dtype}".encode()))
    if role.partition(" ")[0] in CODES:
        return weight_values(role, integers, _PERIOD, random)
    if role == "scale":
        values = 2.0 ** random.integers(-2, 2, _PERIOD) if integers else random.uniform(0.25, 1, _PERIOD)
    elif integers:
        values = random.integers(-5, 6, _PERIOD).astype(np.float64)
    elif is_integer(dtype):
        values = random.integers(-128, 128, _PERIOD).astype(np.float64)
    else:
        values = random.standard_normal(_PERIOD)
        values[abs(values) < 2.0**-14] = 0  # gfx90a's matrix cores flush f16 subnormals
    return values if dtype == "f64" else values.astype(np.float32).astype(numpy_dtype(dtype))


def role_of(buffer: str, weight: str = "") -> str:
    if role := weight_role(buffer, weight):
        return role
    return "scale" if buffer.startswith("scale") else "addend" if buffer in ("out", "bias") else "input"


def poison(dtype: str) -> Array:
    """One element that spoils any result that it enters: NaN, or else an unlikely integer."""
    value = {"i8": -101, "i32": -1_234_567_891, "i64": -1_234_567_891}.get(dtype, np.nan)
    return np.array([value]).astype(numpy_dtype(dtype))
