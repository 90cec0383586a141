"""Proofs by enumeration: an index function is evaluated at every coordinate, and the table is checked."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .index import LayoutError, Table

BANK_BYTES = 4


def tabulate(function: Callable[..., Any], *extents: int) -> Table:
    """The function's value at every coordinate, with one axis for each argument."""
    return np.broadcast_to(function(*np.indices(extents, sparse=True)), extents)


def prove_covers(offsets: Table, size: int, times: int = 1) -> None:
    """Raises unless each of 0 to `size - 1` occurs exactly `times` times, and nothing else does."""
    outside = offsets[(offsets < 0) | (offsets >= size)]
    if outside.size:
        raise LayoutError(f"offset {outside[0]} lies outside the {size} elements")
    counts = np.bincount(offsets.ravel(), minlength=size)
    wrong = np.flatnonzero(counts != times)
    if wrong.size:
        raise LayoutError(f"element {wrong[0]} is covered {counts[wrong[0]]} times, not {times}")


def prove_aligned(offsets: Table, width: int) -> None:
    """Raises unless the last axis falls into vectors of `width` neighbours that start at multiples of `width`."""
    if not _is_aligned(offsets, width):
        raise LayoutError(f"the accesses are not aligned vectors of {width}; {vector_width(offsets, width)} would do")


def vector_width(offsets: Table, limit: int) -> int:
    """The widest power of two, up to `limit`, for which `prove_aligned` holds."""
    return max(1 << power for power in range(limit.bit_length()) if _is_aligned(offsets, 1 << power))


def bank_conflicts(
    addresses: Table, access_bytes: int, banks: int = 32, phases: Sequence[Sequence[int]] | None = None
) -> int:
    """The extra cycles that the slowest phase of any access takes; 0 is free of conflicts.

    `addresses` are aligned byte addresses, with the lane as first axis. A phase is the lanes that are served together:
    by default, as many neighbours as fill the banks. Lanes that ask for the same word share it.
    """
    slot_bytes = max(access_bytes, BANK_BYTES)
    slots = banks * BANK_BYTES // slot_bytes
    lanes = len(addresses)
    served = np.arange(lanes).reshape(-1, math.gcd(slots, lanes)) if phases is None else np.asarray(phases)
    asked = np.sort(np.moveaxis(addresses[served] // slot_bytes, 1, -1).reshape(-1, served.shape[1]))
    distinct = np.diff(asked, prepend=-1) != 0
    phase_and_bank = np.arange(len(asked))[:, None] * slots + asked % slots
    return int(np.bincount(phase_and_bank[distinct]).max()) - 1


def _is_aligned(offsets: Table, width: int) -> bool:
    if offsets.shape[-1] % width:
        return False
    vectors = offsets.reshape(-1, width)
    return bool(np.all(vectors == vectors[:, :1] // width * width + np.arange(width)))
