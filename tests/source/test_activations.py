import math

import numpy as np
import pytest

from tilewright.problems import ACTIVATIONS


def logistic(x):
    return np.exp(-np.logaddexp(0, -x))


GATES = {
    "relu": lambda x: x > 0,
    "gelu": lambda x: np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2,
    "gelu_tanh": lambda x: logistic(2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)),
    "silu": logistic,
}


@pytest.mark.parametrize("name", ACTIVATIONS[1:])
def test_error_bounds(elementwise, name):
    sizes = np.concatenate([np.linspace(0, 20, 100_001), np.geomspace(1e-30, 3e38, 5000)])
    values = np.concatenate([sizes, -sizes]).astype(np.float32)
    exact = values * GATES[name](values.astype(np.float64))
    error = abs(elementwise(f"{name}_of(x)", values, "f32", "f32", np.float32) - exact)
    assert np.all(error <= 3 * 2.0**-24 * abs(values))
    # The negative tail does not cancel: it is within half of f16's last place.
    assert np.all(error <= np.maximum(2.0**-12 * abs(exact), 2.0**-25))


@pytest.mark.parametrize("name", ACTIVATIONS[1:])
@pytest.mark.parametrize(("real", "dtype"), [("f32", np.float32), ("f64", np.float64)])
def test_limits_and_nan(elementwise, name, real, dtype):
    large = dtype(2**30 + 1)  # an f64 must keep its last digit
    values = np.array([np.nan, np.inf, -np.inf, large, -large, 0] * 11, dtype)
    results = elementwise(f"{name}_of(x)", values, real, real, dtype)
    lowest = 0 if name == "relu" else np.nan  # -infinity times a gate of 0
    np.testing.assert_array_equal(results, np.array([np.nan, np.inf, lowest, large, 0, 0] * 11, dtype))
