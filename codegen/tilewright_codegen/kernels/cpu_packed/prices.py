"""What the steps of a kernel take on one core, by the rates in the target's data file."""

from collections.abc import Mapping
from dataclasses import dataclass

from tilewright.caching import cached_property

from ...recipe import UNITS, Value, floor, maximum, minimum, where
from ...targets import Target
from ...targets.rates import fitted_rates


@dataclass(frozen=True)
class Prices:
    target: Target

    @cached_property
    def rates(self) -> Mapping[str, float]:
        return vars(fitted_rates(self.target, "cpu_packed"))

    def cycles(self, **counts: Value) -> Value:
        """Of these many of each step."""
        first, *rest = (self.rates[step] * count for step, count in counts.items())
        return sum(rest, first)

    def useful_threads(self, cycles: Value) -> Value:
        return maximum(1, minimum(UNITS, floor(cycles / self.rates["thread"])))

    def far_share(self, size: Value) -> Value:
        """How much of a working set of `size` bytes lies beyond the L2 cache. Beyond L3 it counts double."""
        l2, l3 = self.target.l2_bytes, self.target.l3_bytes
        return where(size > l2 / 2, minimum(1, size / l2 - 0.5) + minimum(1, size / l3), 0)
