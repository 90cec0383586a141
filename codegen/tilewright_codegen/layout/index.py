"""Index expressions: integer arithmetic on bounded symbols, which simplifies itself and prints as C.

An expression is a constant plus weighted digits, `source / unit % extent`. Division and remainder split digits, and
use their bounds to drop what cannot matter, so `(row * 64 + col) / 64` is `row` when `col` is under 64.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

import tilewright


class LayoutError(tilewright.Error, ValueError):
    """An operation that these layouts do not allow, or a proof that fails."""


@dataclass(frozen=True)
class _Symbol:
    name: str
    extent: int

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class _Xor:
    left: Index
    right: Index
    extent: int

    def __str__(self) -> str:
        return f"({_grouped(self.left)} ^ {_grouped(self.right)})"


@dataclass(frozen=True)
class _Digit:
    """`source / unit % extent`."""

    source: _Symbol | _Xor | Index
    unit: int
    extent: int

    @property
    def is_top(self) -> bool:
        return self.unit * self.extent >= self.source.extent

    def split(self, base: int) -> tuple[_Digit, _Digit] | None:
        """This digit's remainder and quotient by `base`, where each is again a digit."""
        if base >= self.extent or (self.extent % base and not self.is_top):
            return None
        return _Digit(self.source, self.unit, base), _Digit(self.source, self.unit * base, -(-self.extent // base))

    def __str__(self) -> str:
        text = _grouped(self.source) if isinstance(self.source, Index) else str(self.source)
        return text + (f" / {self.unit}" if self.unit > 1 else "") + ("" if self.is_top else f" % {self.extent}")


@dataclass(frozen=True)
class Index:
    """A non-negative integer that depends on symbols. It has `+`, `^`, and `*`, `//` and `%` by a number."""

    terms: tuple[tuple[_Digit, int], ...] = ()
    constant: int = 0

    @property
    def extent(self) -> int:
        """A bound that the value stays under."""
        return 1 + self.constant + sum((digit.extent - 1) * weight for digit, weight in self.terms)

    def __add__(self, other: Index | int) -> Index:
        other = _as_index(other)
        return _sum(self.terms + other.terms, self.constant + other.constant)

    def __mul__(self, factor: int) -> Index:
        return _sum(((digit, weight * factor) for digit, weight in self.terms), self.constant * factor)

    def __floordiv__(self, divisor: int) -> Index:
        return divmod(self, divisor)[0]

    def __mod__(self, divisor: int) -> Index:
        return divmod(self, divisor)[1]

    def rows(self, divisor: int) -> tuple[Index, Index]:
        """Like `divmod`, but with no carry: `row * divisor + column` is this, and the column may pass the divisor."""
        if divisor < 1:
            raise LayoutError(f"an index is divided by a positive number, not by {divisor}")
        high, low = [], []
        for digit, weight in self.terms:
            if weight % divisor == 0:
                high.append((digit, weight // divisor))
            elif divisor % weight == 0 and (parts := digit.split(divisor // weight)):
                low.append((parts[0], weight))
                high.append((parts[1], 1))
            else:
                low.append((digit, weight))
        return _sum(high, self.constant // divisor), _sum(low, self.constant % divisor)

    def __divmod__(self, divisor: int) -> tuple[Index, Index]:
        quotient, rest = self.rows(divisor)
        if rest.extent <= divisor:
            return quotient, rest
        carry = _Digit(rest, divisor, -(-rest.extent // divisor))
        return quotient + _sum([(carry, 1)]), _sum([(_Digit(rest, 1, divisor), 1)])

    def __xor__(self, other: Index | int) -> Index:
        other = _as_index(other)
        if not self.terms and not other.terms:
            return Index((), self.constant ^ other.constant)
        if min(self.extent, other.extent) == 1:
            return self + other
        # Bits that only one side has are added, not flipped: a compiler folds sums into an instruction's offset.
        bottom = max(self._lowest_bit, other._lowest_bit)
        top = 1 << (min(self.extent, other.extent) - 1).bit_length()
        if top <= bottom:
            return self + other
        flipped = _Xor(self % top // bottom, other % top // bottom, top // bottom)
        outside = (self // top + other // top) * top + self % bottom + other % bottom
        return outside + _sum([(_Digit(flipped, 1, flipped.extent), bottom)])

    def separate(self, *names: str) -> tuple[Index, Index]:
        """Two parts that sum to this: the terms that read only one of these symbols, and the rest."""
        named = [term for term in self.terms if isinstance(term[0].source, _Symbol) and term[0].source.name in names]
        return _sum(named, self.constant), _sum(term for term in self.terms if term not in named)

    def name_flips(self, name: str) -> tuple[Index, dict[str, Index]]:
        """This with a symbol for the right side of each of its XORs, and what each symbol stands for."""
        names: dict[Index, str] = {}

        def named(digit: _Digit) -> _Digit:
            if not isinstance(xor := digit.source, _Xor):
                return digit
            flip = symbol(names.setdefault(xor.right, f"{name}_{len(names) + 1}" if names else name), xor.right.extent)
            return _Digit(_Xor(xor.left, flip, xor.extent), digit.unit, digit.extent)

        index = _sum([(named(digit), weight) for digit, weight in self.terms], self.constant)
        return index, {each: flip for flip, each in names.items()}

    __radd__ = __add__
    __rmul__ = __mul__
    __rxor__ = __xor__

    @property
    def _lowest_bit(self) -> int:
        common = math.gcd(self.constant, *(weight for _, weight in self.terms))
        return common & -common

    def __str__(self) -> str:
        parts = [f"{digit} * {weight}" if weight > 1 else str(digit) for digit, weight in self.terms]
        return " + ".join([*parts, str(self.constant)] if self.constant or not parts else parts)


Table: TypeAlias = NDArray[np.int64]
#: An index function gives what it takes: an `Index`, which prints as C, or a table of every case, which is proved.
Position = TypeVar("Position", Index, Table)


def symbol(name: str, extent: int) -> Index:
    """The C variable `name`, whose values are 0 to `extent - 1`."""
    if not name.isidentifier() or extent < 1:
        raise LayoutError(f"a symbol needs an identifier and a positive extent, not {name!r} and {extent}")
    return _sum([(_Digit(_Symbol(name, extent), 1, extent), 1)])


def _as_index(value: Index | int) -> Index:
    return value if isinstance(value, Index) else _sum((), value)


def _grouped(index: Index) -> str:
    return f"({index})" if " " in str(index) else str(index)


def _sum(terms: Iterable[tuple[_Digit, int]], constant: int = 0) -> Index:
    """The canonical form: like terms collected, neighbouring digits joined, the heaviest first."""
    weights: dict[_Digit, int] = {}
    for digit, weight in terms:
        if digit.extent > 1 and weight:
            weights[digit] = weights.get(digit, 0) + weight
    if min(constant, *weights.values(), 0) < 0:
        raise LayoutError("an index has no negative terms")
    for low, weight in weights.items():
        for high in weights:
            if (high.source, high.unit, weights[high]) == (low.source, low.unit * low.extent, weight * low.extent):
                extent = min(low.extent * high.extent, -(-low.source.extent // low.unit))
                others = [term for term in weights.items() if term[0] not in (low, high)]
                return _sum([*others, (_Digit(low.source, low.unit, extent), weight)], constant)
    return Index(tuple(sorted(weights.items(), key=lambda term: -term[1])), constant)
