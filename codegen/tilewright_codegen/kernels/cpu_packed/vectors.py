"""A CPU's vector unit, as the kernels for one input type use it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tilewright.caching import cached_property
from tilewright.dtypes import DTYPES
from tilewright.weights.codes import Code

from ...targets import Target
from .instructions import MultiplyAdd, Reach, multiply_add_for
from .prices import Prices

LINE_BYTES = 64
LINE_WORDS = 16  # of 32 bits, in a cache line
_QUAD = 4  # x86 shuffles are cheapest inside each four lanes


class Exchange(NamedTuple):
    """A step of a transposition: each two vectors `distance` apart become these shuffles of the pair."""

    distance: int
    low: tuple[int, ...]
    high: tuple[int, ...]


@dataclass(frozen=True)
class VectorUnit:
    target: Target
    dtype: str
    reach: Reach = Reach.LANES  # the most that the path can use

    @property
    def word_bytes(self) -> int:
        return DTYPES[self.dtype].sum_size

    @property
    def element_bits(self) -> int:
        return 8 * DTYPES[self.dtype].size

    @property
    def has_masked_loads(self) -> bool:
        """Whether one instruction loads the first elements of a vector, and touches no memory past them."""
        return ("avx2" if self.element_bits >= 32 else "avx512bw") in self.target.features

    @property
    def line_words(self) -> int:
        return LINE_BYTES // self.word_bytes

    @property
    def lanes(self) -> int:
        return self.target.vector_bytes // self.word_bytes

    @cached_property
    def prices(self) -> Prices:
        return Prices(self.target)

    @property
    def sums_integers(self) -> bool:
        return DTYPES[self.dtype].is_integer

    @cached_property
    def multiply_add(self) -> MultiplyAdd:
        return multiply_add_for(self.target, self.dtype, self.reach)

    @property
    def k_pack(self) -> int:
        """Elements of k in a word."""
        return self.multiply_add.k_pack

    @property
    def is_narrow(self) -> bool:
        """Whether a word is several elements as they lie in memory."""
        return self.multiply_add.reach > Reach.LANES

    @property
    def multiplies_in_place(self) -> bool:
        """Whether the microkernel can take A's words from the input. The rows of one instruction lie evenly apart."""
        is_whole_words = self.is_narrow or self.element_bits == 8 * self.word_bytes
        return is_whole_words and self.multiply_add.tile != "squares" and not self.multiply_add.unsigned_b

    @property
    def takes_weights_in_pairs(self) -> bool:
        """Whether quantised weights become pairs of bf16 for it. Only AVX-512's instructions make that pay."""
        return self.is_narrow and "avx512_bf16" in self.target.features

    def float_code_table(self, code: Code) -> list[int] | None:
        """Where one shuffle looks up a 4-bit float, the bits of its f32. Eight lanes hold only the positive ones."""
        if code.is_integer or code.bits != 4 or "avx2" not in self.target.features:
            return None
        bits: list[int] = np.asarray(code.values, np.float32).view(np.uint32).tolist()
        return bits if self.lanes == len(bits) else [each ^ index << 28 for index, each in enumerate(bits[:8])]

    @property
    def widens_to_pairs(self) -> bool:
        """Whether a word is two i8, each widened to 16 bits."""
        return self.k_pack == 2 and not self.is_narrow

    @property
    def register_tile(self) -> tuple[int, int]:
        """Rows and columns of sums that fill three quarters of the registers, at least a cache line wide."""
        if own := self.multiply_add.own_registers:
            return own[0], own[1] * self.lanes
        columns = max(2 * self.lanes, self.line_words)
        return self.target.vector_registers * 3 // 4 // (columns // self.lanes), columns

    def registers_for(self, rows: int, columns: int) -> int:
        """The sums, a row of B, an element of A, and for pairs, their product."""
        if self.multiply_add.own_registers:
            return 0
        return (rows + 1) * (columns // self.lanes) + 1 + self.widens_to_pairs

    @property
    def cycle_us(self) -> float:
        """A core's cycle, in which it does two multiply-adds on whole vectors."""
        return 1e6 * self.target.vector_bytes * self.target.units / self.target.peak["f32"]

    @property
    def transposition(self) -> list[Exchange]:
        """Steps that transpose a square of `lanes` vectors: inside each four lanes, then whole quads."""
        lanes = range(self.lanes)
        zipped = tuple(lane // _QUAD * _QUAD + lane % _QUAD // 2 + lane % 2 * self.lanes for lane in lanes)
        steps = [Exchange(distance, zipped, tuple(lane + 2 for lane in zipped)) for distance in (2, 1)]
        steps = steps if self.word_bytes == 4 else []  # wider words take every step as whole quads do
        for distance in self._distances[len(steps) :]:
            low = tuple(lane + self.lanes - distance if lane & distance else lane for lane in lanes)
            steps.append(Exchange(distance, low, tuple(lane + distance for lane in low)))
        return steps

    @property
    def butterflies(self) -> list[list[int]]:
        """Shuffles that, each added to its source in turn, leave the sum of all lanes in the first."""
        return [[lane ^ distance for lane in range(self.lanes)] for distance in reversed(self._distances)]

    @property
    def _distances(self) -> list[int]:
        return [1 << bit for bit in range(self.lanes.bit_length() - 1)]
