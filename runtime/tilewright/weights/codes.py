"""The types of a quantised weight's codes, a record each."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from ..checks import one_of

Array: TypeAlias = np.ndarray[Any, Any]

WORD_BITS = 32
#: The types of the activations that a weight may be widened for.
WIDENED_TYPES = ("f32", "f16", "bf16")


@dataclass(frozen=True)
class Code:
    """A weight is `(value - zero) * scale`. Only integer codes have a zero."""

    name: str
    bits: int
    spellings: tuple[str, ...]
    #: Of a float, between its sign and its mantissa. There are no infinities.
    exponent_bits: int = 0
    #: Whether a float whose exponent and mantissa are all ones is NaN.
    has_nan: bool = False
    #: Whether a scale is one byte s that means 2^(s - 127), with 255 for NaN. Otherwise it is an f32.
    has_byte_scales: bool = False
    #: The types of the activations that multiply the codes as they are.
    unwidened_types: tuple[str, ...] = ()

    @property
    def factor_types(self) -> tuple[str, ...]:
        return *WIDENED_TYPES, *self.unwidened_types

    @property
    def is_integer(self) -> bool:
        return not self.exponent_bits

    @property
    def mantissa_bits(self) -> int:
        return self.bits - 1 - self.exponent_bits

    @property
    def exponent_bias(self) -> int:
        return (1 << self.exponent_bits - 1) - 1

    @property
    def usual_zero(self) -> int:
        """The zero of a weight that stores none."""
        return 1 << self.bits - 1 if self.is_integer else 0

    @property
    def per_word(self) -> int:
        return WORD_BITS // self.bits

    @property
    def shifts(self) -> tuple[int, ...]:
        """Where each k stands in a word. Neighbours are 16 bits apart, so that one mask gives a GPU a pair."""
        return tuple(k // 2 * self.bits + k % 2 * 16 for k in range(self.per_word))

    @property
    def values(self) -> Array:
        """The value of each code, in f32."""
        codes = np.arange(1 << self.bits)
        if self.is_integer:
            return codes.astype(np.float32)
        negative, magnitude = np.divmod(codes, len(codes) // 2)
        exponent, mantissa = np.divmod(magnitude, 1 << self.mantissa_bits)
        fraction = (exponent > 0) + mantissa / (1 << self.mantissa_bits)
        values = np.where(negative, -1, 1) * fraction * 2.0 ** (np.maximum(exponent, 1) - self.exponent_bias)
        return np.where(self.has_nan & (magnitude == magnitude.max()), np.nan, values).astype(np.float32)


CODES = {
    each.name: each
    for each in (
        Code("u4", 4, ("i4", "int4", "uint4")),
        Code("u8", 8, ("i8", "int8", "uint8")),
        Code("f4e2m1", 4, ("fp4", "mxfp4", "e2m1"), exponent_bits=2, has_byte_scales=True),
        Code("f8e4m3", 8, ("fp8", "e4m3"), exponent_bits=4, has_nan=True, unwidened_types=("f8e4m3", "f8e4m3fnuz")),
    )
}

_SPELLINGS = {spelling: name for name, each in CODES.items() for spelling in each.spellings}


def code_name(name: object) -> str:
    """The canonical name of a type of codes."""
    return _SPELLINGS.get(str(name).lower()) or one_of("weight", name, CODES)
