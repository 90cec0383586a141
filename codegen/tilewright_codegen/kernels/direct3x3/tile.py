"""The parameters of a direct 3x3 kernel, what they take of a compute unit, and which requests are impossible."""

from dataclasses import dataclass

from ...contract import Impossible, Request
from ...targets import Target

TAPS = 9
WAVES = 4  # in a block: one for each SIMD
STAGED_CHANNELS = 32

_SPARE_REGISTERS = 32  # addresses, counters and edge tests
_SHARED_GRANULE = 512


@dataclass(frozen=True)
class DirectTile:
    """A lane holds `filters` x `lines` x `columns` sums. The defaults are those of an untuned problem."""

    target: Target
    filters: int = 2
    lines: int = 2
    wave_limit: int = 0
    columns: int = 2
    vector: int = 1

    @property
    def threads(self) -> int:
        return WAVES * self.target.wave_size

    @property
    def sums(self) -> int:
        return self.filters * self.lines * self.columns

    @property
    def channel_weights(self) -> int:
        """One channel's weights in shared memory, padded to 16 bytes."""
        return -(-TAPS * self.filters // 4) * 4

    @property
    def registers(self) -> int:
        """An estimate of the fewest that a lane needs."""
        return self._plain_registers + (self._ahead_registers if self.loads_ahead else 0)

    @property
    def loads_ahead(self) -> bool:
        """Whether a channel loads during the one before.

        Clang would hold both, in half as many registers again; and a tiny patch does better with more waves.
        """
        fits = self._plain_registers + self._ahead_registers <= self.target.max_registers
        return self.target.kind == "cuda" and self.sums > 4 and fits

    @property
    def _plain_registers(self) -> int:
        """Sums, one channel's patch, row addresses and some weights."""
        patch = (self.lines + 2) * (self.columns + 2)
        return self.sums + patch + 2 * (self.lines + 2) + 2 * self.filters + _SPARE_REGISTERS

    @property
    def _ahead_registers(self) -> int:
        """The addresses of loads that are issued among the products."""
        return (self.lines + 2) * (self.columns // self.vector + 1)

    @property
    def weight_bytes(self) -> int:
        return 4 * STAGED_CHANNELS * self.channel_weights

    @property
    def unused_shared_bytes(self) -> int:
        """Shared memory that a block asks for only so that no more than `wave_limit` blocks fit on a unit."""
        target = self.target
        if not 0 < self.wave_limit < target.waves_per_simd:
            return 0
        too_much = (target.unit_shared_bytes // (self.wave_limit + 1) // _SHARED_GRANULE + 1) * _SHARED_GRANULE
        return max(0, too_much - target.reserved_shared_bytes - self.weight_bytes)

    @property
    def resident_blocks(self) -> int:
        return self.target.resident_blocks(self.threads, self.registers, self.weight_bytes + self.unused_shared_bytes)


#: The field of `DirectTile` that each key of a spec sets.
FIELDS = {
    "filters_per_wave": "filters",
    "output_lines_per_wave": "lines",
    "limit_wave_count": "wave_limit",
    "columns_per_lane": "columns",
    "vector": "vector",
}


def derive_tile(request: Request) -> DirectTile:
    _check_operation(request)
    target = request.target
    tile = DirectTile(target, **{FIELDS[key]: value for key, value in request.tile.items()})
    if tile.columns % tile.vector:
        message = f"vector: {tile.vector} does not divide columns_per_lane: {tile.columns}"
        raise Impossible("the vector does not divide the columns", message, ("vector", "columns_per_lane"))
    limit = min(target.max_registers, 256)  # plain FMAs cannot use CDNA's accumulator registers
    if tile.registers > limit:
        message = (
            f"{tile.filters} filters of {tile.lines} lines and {tile.columns} columns need about "
            f"{tile.registers} registers a lane; there are {limit}"
        )
        raise Impossible(
            "too many registers", message, ("columns_per_lane", "output_lines_per_wave", "filters_per_wave")
        )
    needed = tile.weight_bytes + tile.unused_shared_bytes
    if needed > target.shared_bytes:
        message = (
            f"limit_wave_count: {tile.wave_limit} takes {needed:,} bytes of shared memory in a block to enforce; "
            f"{target.name} has {target.shared_bytes:,}"
        )
        raise Impossible("the wave limit cannot be enforced", message, ("limit_wave_count",))
    return tile


def _check_operation(request: Request) -> None:
    if not request.target.is_gpu:
        raise Impossible("the family lacks the target", f"direct3x3 is for GPUs, not for {request.target.name}")
    offered = {
        "operation": (request.op, ("conv",)),
        "direction": (request.direction, ("forward", "backward_data")),
        "type": (request.dtype, ("f32",)),
        "output type": (request.out_dtype, ("f32", "f8e4m3", "f8e4m3fnuz")),
        "layout": (request.layout, ("nchw",)),
        "specialization": (request.specialization, ("default",)),
    }
    for what, (asked, choices) in offered.items():
        if asked not in choices:
            message = f"direct3x3 takes the {what} {' or '.join(choices)}, not {asked}"
            raise Impossible(f"the family lacks the {what}", message)
