"""The parameters of a kernel of strips, their defaults, and which are impossible."""

from dataclasses import dataclass

from tilewright.dtypes import ITEMSIZE

from ...contract import Impossible, Request

THREADS = 256

_MOST_SPAN = 31  # a word has a bit for each pixel
_MOST_REGISTERS = 128
_MOST_WEIGHT_SUMS = 44  # for a thread, so that a block's fit in 48 KB of shared memory


@dataclass(frozen=True)
class StripTile:
    """A thread holds `points` pixels of a line, and the inputs that `taps` taps meet there, for `vector` groups."""

    request: Request
    points: int
    vector: int
    taps: int
    stride: int

    @property
    def reduces(self) -> bool:
        return self.request.direction == "backward_weight"

    @property
    def span(self) -> int:
        return (self.points - 1) * self.stride + self.taps

    @property
    def registers(self) -> int:
        """An estimate of the fewest that a thread needs. Backward-weight widens a pixel only when it is due."""
        pixels = self.span + self.points
        if not self.reduces:
            return pixels * self.vector + 16 * self.stride
        return pixels * -(-self.vector * ITEMSIZE[self.request.dtype] // 4) + self.taps * self.vector + 20

    @property
    def resident_blocks(self) -> int:
        return min(4, self.request.target.resident_blocks(THREADS, self.registers, 0))


def derive_strip_tile(request: Request) -> StripTile:
    if ITEMSIZE[request.dtype] == 1 or request.out_dtype not in (request.dtype, "f32", "f8e4m3", "f8e4m3fnuz"):
        message = f"strips take f32, f16 or bf16 to itself, f32 or fp8, not {request.dtype} to {request.out_dtype}"
        raise Impossible("strips lack the type", message)
    if request.layout == "nhwc":
        defaults = {"points": 7, "vector": 8 // ITEMSIZE[request.dtype]}
    else:
        defaults = {"points": 14 if request.direction == "backward_weight" else 7, "vector": 1}
    tile = StripTile(request, **{"stride": 1, **defaults, **request.tile})
    if tile.stride > 1 and request.direction == "backward_data":
        message = f"backward-data takes the problem's stride as phases, so stride must be 1, not {tile.stride}"
        raise Impossible("backward-data has no stride along a strip", message, ("stride",))
    if tile.span > _MOST_SPAN:
        message = f"{tile.taps} taps meet {tile.span} pixels along {tile.points} points; the limit is {_MOST_SPAN}"
        raise Impossible("the strip is too long", message, ("points", "taps"))
    if tile.registers > _MOST_REGISTERS:
        message = f"the strip needs about {tile.registers} registers a thread; the limit is {_MOST_REGISTERS}"
        raise Impossible("too many registers", message, ("vector", "points", "taps"))
    if tile.reduces and tile.taps * tile.vector > _MOST_WEIGHT_SUMS:
        message = f"{tile.taps} taps of {tile.vector} groups are over {_MOST_WEIGHT_SUMS} sums a thread"
        raise Impossible("too much shared memory", message, ("vector", "taps"))
    return tile
