"""The functions of an epilogue in float64, written apart from the kernels' own, with the error that each may have."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ...ops.definition import Array

_erfc = np.frompyfunc(math.erfc, 1, 1)
_FAR_LEFT = -1e30  # an activation has returned to 0 here, where -infinity itself gives NaN


@dataclass(frozen=True)
class Curve:
    """A function of one value. It is monotonic between its `turns`."""

    value: Callable[[Array], Array]
    #: The error allowed at x, given x and the value, in units of 2^-24. None if there is none.
    error: Callable[[Array, Array], Array] | None = None
    turns: tuple[float, ...] = ()


def _gate_error(x: Array, y: Array) -> Array:
    """Of x times a gate in [0, 1]."""
    return np.asarray(16 * np.maximum(abs(y), np.minimum(abs(x), 20)))


def _power_error(x: Array, y: Array) -> Array:
    """The exponent is rounded before the power is taken."""
    return np.asarray((16 + 2 * np.minimum(abs(x), 1000)) * y)


CURVES = {
    "none": Curve(lambda x: x),
    "negate": Curve(np.negative),
    "abs": Curve(np.abs, turns=(0,)),
    "relu": Curve(lambda x: np.maximum(x, 0)),
    "gelu": Curve(
        lambda x: x / 2 * np.asarray(_erfc(-x / math.sqrt(2)), np.float64), _gate_error, (_FAR_LEFT, -0.75179152)
    ),
    "gelu_tanh": Curve(
        lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))),
        _gate_error,
        (_FAR_LEFT, -0.75246142),
    ),
    "silu": Curve(lambda x: x / (1 + np.exp(-x)), _gate_error, (_FAR_LEFT, -1.27846454)),
    "sigmoid": Curve(lambda x: 1 / (1 + np.exp(-x)), _power_error),
    "tanh": Curve(np.tanh, lambda _, y: 16 * abs(y)),
    "exp": Curve(np.exp, _power_error),
}
