"""Lays a ranking's program out for C, with a vector that is short enough to stay in the first cache."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tilewright.select.program import Program

from .tables import NODE_OPERATIONS


class Layout(NamedTuple):
    """As `Program` in tables.h has them."""

    size: int
    steps: Sequence[int]
    results: Sequence[int]


def laid_out(program: Program) -> Layout:
    """Each step writes over results that nothing reads any more."""
    given = len(program.fields) + len(program.known)
    last_read = np.zeros(program.size, int)
    for number, (_, operands) in enumerate(program.steps):
        last_read[operands] = number
    last_read[program.results] = len(program.steps)

    places, held_until = np.arange(program.size), np.full(program.size + len(program.steps), -1)
    held_until[:given] = len(program.steps)
    words: list[int] = []
    first, size = given, given
    for number, (operator, operands) in enumerate(program.steps):
        count = operands.shape[1]
        # Results that are done with together stand together. C works in pairs, so an odd one out is made twice.
        order = np.argsort(-last_read[first : first + count], kind="stable")[[*range(count), *[-1] * (count % 2)]]
        start = _first_gap(held_until[: size + len(order)] >= number, len(order))
        words += [NODE_OPERATIONS.index(operator), len(order), start, *places[operands[:, order]].ravel().tolist()]
        places[first + order] = np.arange(start, start + len(order))
        held_until[places[first + order]] = last_read[first + order]
        first, size = first + count, max(size, start + len(order))
    return Layout(size, words, places[program.results].tolist())


def _first_gap(is_held: "np.ndarray[Any, Any]", length: int) -> int:
    return is_held.tobytes().index(bytes(length))
