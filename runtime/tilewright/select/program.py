"""A ranking as data, which NumPy, a Python function and the C library each run."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np


class Program(NamedTuple):
    """Its vector holds the `fields`, the `known` numbers, and then each step's results."""

    size: int
    fields: Sequence[str]
    known: "np.ndarray[Any, Any]"
    #: Each has an operator, and a row of places for each operand.
    steps: Sequence[tuple[str, "np.ndarray[Any, Any]"]]
    results: "np.ndarray[Any, Any]"
