"""The order in which clusters take tiles: the host's half of `scheduler.j2`."""

from dataclasses import dataclass

from ...recipe import Argument, Value, minimum
from .product import reciprocal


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
