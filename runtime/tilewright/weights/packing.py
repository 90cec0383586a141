"""From the codes, scales and zeros of one matrix to the repacked form, and back to numbers."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from .codes import CODES, WORD_BITS, Array, Code
from .storage import ORDER, PANEL, SCALES, ZEROS, Storage


class Quantised(NamedTuple):
    """What every format is read into. Each array has a column for each output.

    `words` holds codes along k, the first in the lowest bits. `scales` and `zeros` have a row for each group.
    `groups` gives the group of each k, where the format has that.
    """

    code: Code
    k: int
    group: int
    words: Array
    scales: Array
    zeros: Array | None = None
    groups: Array | None = None


def split_words(words: Array, bits: int, axis: int, shifts: Sequence[int] | None = None) -> Array:
    """The codes of a matrix of words, a byte each, along an axis."""
    pieces = [(words >> shift).astype(np.uint8) & (1 << bits) - 1 for shift in shifts or range(0, WORD_BITS, bits)]
    shape = [length * len(pieces) if at == axis else length for at, length in enumerate(words.shape)]
    return np.stack(pieces, axis + 1).reshape(shape)


def joined_rows(codes: Array, bits: int) -> Array:
    """The words that hold each column's codes in plain order."""
    per_word = WORD_BITS // bits
    words = np.zeros((-(-len(codes) // per_word), codes.shape[1]), np.uint32)
    for place in range(per_word):
        rows = codes[place::per_word]
        words[: len(rows)] |= rows.astype(np.uint32) << place * bits
    return words


def repack(matrix: Quantised, into: Mapping[str, Array]) -> None:
    """Fills one matrix's arrays, which start as zeros."""
    code, words = matrix.code, matrix.words
    if ORDER in into:
        assert matrix.groups is not None
        into[ORDER][:] = order = np.argsort(matrix.groups, kind="stable")
        words = joined_rows(split_words(words, code.bits, 0)[order], code.bits)
    used = matrix.k % code.per_word * code.bits
    if used:
        # The rest of the last word gets the code of 0, since kernels multiply it, by 0.
        zero = np.uint32(code.usual_zero) if matrix.zeros is None else matrix.zeros[-1].astype(np.uint32)
        filler = sum(np.minimum(zero, (1 << code.bits) - 1) << shift for shift in range(used, WORD_BITS, code.bits))
        words = np.vstack([words[:-1], words[-1] & (1 << used) - 1 | filler])
    to_panels(_paired(words, code.bits), into[""].view(np.uint32))
    to_panels(matrix.scales, into[SCALES].view(np.uint8) if code.has_byte_scales else into[SCALES])
    if matrix.zeros is not None:
        to_panels(matrix.zeros, into[ZEROS].view(np.uint8))


def dequantized(storage: Storage, arrays: Mapping[str, Array], k: int, n: int) -> Array:
    """One matrix in f32."""
    code, groups = CODES[storage.weight], np.arange(k) >> storage.group_shift
    values = code.values[split_words(from_panels(arrays[""].view(np.uint32), n), code.bits, 0, code.shifts)[:k]]
    values -= from_panels(arrays[ZEROS].view(np.uint8), n)[groups] if storage.zeros else code.usual_zero
    scales = from_panels(arrays[SCALES], n)
    with np.errstate(over="ignore", invalid="ignore"):
        if code.has_byte_scales:
            powers = scales.view(np.uint8).astype(np.int32)
            scales = np.where(powers == 255, np.float32(np.nan), np.ldexp(np.float32(1), powers - 127))
        values *= scales[groups]
    return values[np.argsort(arrays[ORDER])] if storage.act_order else values


def _paired(words: Array, bits: int) -> Array:
    """Moves the codes of even k to the lower half of each word, and those of odd k to the upper."""
    for distance, mask in ((4, 0x00F000F0), (8, 0x0000FF00)):
        if distance >= bits:
            differing = (words ^ words >> distance) & mask
            words = words ^ differing ^ differing << distance
    return words


def to_panels(matrix: Array, panels: Array) -> None:
    rows, (whole, rest) = len(matrix), divmod(matrix.shape[1], PANEL)
    panels[:whole] = matrix[:, : whole * PANEL].reshape(rows, whole, PANEL).swapaxes(0, 1)
    if rest:
        panels[whole, :, :rest] = matrix[:, -rest:]


def from_panels(panels: Array, n: int) -> Array:
    return panels.swapaxes(0, 1).reshape(panels.shape[1], len(panels) * PANEL)[:, :n]
