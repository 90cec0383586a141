"""How a block's pixels, groups and channels are dealt to waves and lanes.

A piece is a few neighbouring channels of one pixel. A sum does not depend on which k an instruction takes for which, as
long as both operands agree. So each lane multiplies whole pieces, and lanes along k may take those of different taps.
"""

from dataclasses import dataclass

from ...contract import Impossible, Request
from ...targets import Target
from ...targets.atoms import Atom, target_atoms

ELEMENT_BYTES, SUM_BYTES = 2, 4
#: The patch, and later the sums, have this much. With more, too few blocks would hide each other's loads.
SHARED_BYTES = 40 * 1024
_TYPES = ("f16", "bf16")
_LONGEST_PIECE = 8
_LEAST_WAVES = 4
_MOST_SUMS = 128
_OTHER_REGISTERS = 48


@dataclass(frozen=True)
class Tiling:
    """Filters are the rows of an atom, and pixels its columns."""

    target: Target
    atom: Atom
    pixels: int
    filters: int
    channels: int
    groups: int

    @property
    def waves(self) -> int:
        return max(self.groups, _LEAST_WAVES)

    @property
    def threads(self) -> int:
        return self.waves * self.target.wave_size

    @property
    def piece(self) -> int:
        return min(self.channels, _LONGEST_PIECE)

    @property
    def piece_bytes(self) -> int:
        return self.piece * ELEMENT_BYTES

    @property
    def planes(self) -> int:
        """A plane of the patch has the same piece of each of its pixels."""
        return self.groups * self.channels // self.piece

    @property
    def atom_depth(self) -> int:
        """What a lane holds of k in one instruction."""
        return self.atom.b[1].size

    @property
    def lanes_k(self) -> int:
        return self.atom.k // self.atom_depth

    @property
    def run_pieces(self) -> int:
        """What a lane takes of a slice of k: enough for one instruction or more."""
        return max(self.atom_depth // self.piece, 1)

    @property
    def slice_pieces(self) -> int:
        return self.lanes_k * self.run_pieces

    @property
    def pixel_atoms(self) -> int:
        """Of a wave."""
        return self.pixels * self.groups // (self.waves * self.atom.n)

    @property
    def filter_atoms(self) -> int:
        return -(-self.filters // self.atom.m)

    @property
    def sums(self) -> int:
        """Of a lane."""
        return self.pixel_atoms * self.filter_atoms * self.atom.d[1].size

    @property
    def sum_pitch(self) -> int:
        """Between pixels in shared memory. The padding keeps the lanes that write together in different banks."""
        return self.groups * self.filters + 4

    @property
    def resident_blocks(self) -> int:
        return self.target.resident_blocks(self.threads, self.sums + self.pixel_atoms + _OTHER_REGISTERS, SHARED_BYTES)


def derive_tiling(request: Request) -> Tiling:
    target, keys = request.target, request.tile
    if request.op != "conv" or request.direction == "backward_weight":
        raise Impossible("the family lacks the operation", "patch_mma is for forward and backward_data convolutions")
    if request.layout == "nchw":
        raise Impossible("the family lacks the layout", "write layout nhwc; with `repack: true` that takes nchw too")
    if request.dtype not in _TYPES:
        raise Impossible("the family lacks the type", f"patch_mma takes {' and '.join(_TYPES)}, not {request.dtype}")
    atoms = target_atoms(target, request.dtype) if target.is_gpu else ()
    atom = next((each for each in atoms if each.kind != "fma" and each.m == 16), None)
    if not atom:
        raise Impossible("no matrix instruction", f"{target.name} has no matrix instruction for {request.dtype}")
    tiling = Tiling(target, atom, keys["m"], keys["n"], keys["k"], keys.get("groups", 1))
    _check(tiling)
    return tiling


def _check(tiling: Tiling) -> None:
    step = tiling.waves // tiling.groups * tiling.atom.n
    if tiling.pixels % step:
        raise Impossible("the waves do not divide the tile", f"m: {tiling.pixels} is not a multiple of {step}", ("m",))
    if tiling.sums > _MOST_SUMS:
        message = f"a lane would hold {tiling.sums} sums; there is room for {_MOST_SUMS}"
        raise Impossible("the sums do not fit in registers", message, ("m", "n"))
    size = tiling.pixels * max(tiling.sum_pitch * SUM_BYTES, tiling.planes * tiling.piece_bytes)
    if size > SHARED_BYTES:
        message = f"{tiling.pixels} pixels need {size:,} bytes of shared memory; a block has {SHARED_BYTES:,}"
        raise Impossible("too much shared memory", message, ("m", "n", "k", "groups"))
