"""The order in which clusters take tiles: the host's half of each scheduler's template."""

from dataclasses import dataclass

from ...recipe import Argument, Value, maximum, minimum, multiplier_and_shift
from ...support.groups import STRIPS, Strips

#: The rows of tiles that are walked down before moving along n, unless tuning says otherwise.
USUAL_BAND = 8


def reciprocal(name: str, divisor: Value) -> Argument:
    """What the kernel's `take_digit` divides by a positive number with: a shift above a 32-bit multiplier."""
    multiplier, shift = multiplier_and_shift(divisor)
    return Argument(name, "i64", shift * 2**32 + multiplier)


@dataclass(frozen=True, eq=False)
class DenseScheduler:
    """`batches` grids of `rows` by `columns` clusters, each walked down bands of up to `band_rows` rows."""

    rows: Value
    columns: Value
    batches: Value
    band_rows: Value
    template = "hopper/scheduler.j2"

    @property
    def tiles(self) -> Value:
        return self.rows * self.columns * self.batches

    @property
    def expected_tiles(self) -> Value:
        return self.tiles

    @property
    def arguments(self) -> tuple[Argument, ...]:
        """In the order of the C++ struct's members."""
        band = minimum(self.band_rows, self.rows)
        counts = {"tiles": self.tiles, "tiles_m": self.rows, "tiles_n": self.columns, "band": band}
        divisors = {
            "batch": self.rows * self.columns,
            "band": band * self.columns,
            "height": band,
            "last_height": (self.rows - 1) % band + 1,
        }
        return (
            *(Argument(name, "u32", value) for name, value in counts.items()),
            *(reciprocal(f"{name}_reciprocal", value) for name, value in divisors.items()),
        )


@dataclass(frozen=True, eq=False)
class StripScheduler:
    """Strips of rows that a table on the device lists, each `columns` tiles wide. `tiles` is only a bound."""

    strips: Strips
    columns: Value
    template = "hopper/strip_scheduler.j2"
    definitions = STRIPS

    @property
    def tiles(self) -> Value:
        return self.strips.most * self.columns

    @property
    def expected_tiles(self) -> Value:
        return self.strips.expected * self.columns

    @property
    def arguments(self) -> tuple[Argument, ...]:
        last = Argument("last_index", "u32", maximum(self.tiles - 1, 0))
        return *self.strips.arguments, Argument("tiles_n", "u32", self.columns), last


Scheduler = DenseScheduler | StripScheduler
