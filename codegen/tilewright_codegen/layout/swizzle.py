"""XOR swizzles, which spread strided accesses over the banks of shared memory without padding."""

from dataclasses import dataclass

from .index import LayoutError, Position


@dataclass(frozen=True)
class Swizzle:
    """Flips the digit `offset / unit % count` by the higher digit `offset / period % count`.

    It is its own inverse, keeps runs of `unit` together, and permutes each aligned block of `unit * count`.
    `Swizzle()` changes nothing.
    """

    unit: int = 1
    count: int = 1
    period: int = 1

    def __post_init__(self) -> None:
        if self.unit < 1 or self.count < 1 or self.count & (self.count - 1):
            raise LayoutError(f"{self} needs a positive unit and a count that is a power of two")
        if self.period < 1 or self.period % (self.unit * self.count):
            raise LayoutError(f"{self} needs a period that is a multiple of {self.unit * self.count}")

    def __call__(self, offset: Position) -> Position:
        runs, within = divmod(offset, self.unit)
        return (runs ^ (offset // self.period % self.count)) * self.unit + within
