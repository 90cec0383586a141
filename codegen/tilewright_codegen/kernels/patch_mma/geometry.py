"""Where a block's rectangle of the output lies, and which patch of the input it reads."""

from dataclasses import dataclass

from ...ops.conv.terms import ConvTerms, Tensor
from ...recipe import Rule, Value, all_of, ceil_div, maximum, minimum, round_up
from .tiling import SHARED_BYTES, Tiling

#: A kernel divides by a product with a reciprocal of this many bits, which is exact within the next two limits.
RECIPROCAL_BITS = 20
_MOST_POINTS, _WIDEST_PATCH = 2048, 512
_USUAL_WIDTH = 32
_BANK_BYTES = 128


@dataclass(frozen=True, eq=False)
class Walk:
    """Along one axis, output i reads the input at `first + i * stride`, and up to `reach` beyond.

    Tap t lies `first_tap + t * tap_step` into that.
    """

    taps: Value
    stride: Value
    reach: Value
    first: Value
    first_tap: Value
    tap_step: Value

    def span(self, outputs: Value) -> Value:
        return (outputs - 1) * self.stride + self.reach + 1

    def outputs_within(self, span: Value) -> Value:
        return maximum((span - self.reach - 1) // self.stride + 1, 1)


class Geometry:
    """Backward-data with no stride is a forward convolution of dy that meets the taps in reverse."""

    def __init__(self, terms: ConvTerms, tiling: Tiling) -> None:
        is_forward = terms.direction == "forward"
        self.source: Tensor = terms.x if is_forward else terms.y
        self.result: Tensor = terms.y if is_forward else terms.x
        self.weights: Tensor = terms.w if is_forward else terms.w.transposed()
        self.walks: list[Walk] = []
        for taps, stride, dilation, pad in zip(terms.filter, terms.stride, terms.dilation, terms.pad, strict=True):
            reach = (taps - 1) * dilation
            ends = (-pad, 0, dilation) if is_forward else (pad - reach, reach, -dilation)
            self.walks.append(Walk(taps, stride, reach, *ends))

        # Neighbouring planes start in different banks, and a piece of zeros follows the last.
        bank_pieces = _BANK_BYTES // tiling.piece_bytes
        skew = max(bank_pieces // tiling.planes, 1) % bank_pieces
        room = (SHARED_BYTES // tiling.piece_bytes - 1) // tiling.planes
        self._most_points = min((room - skew) // bank_pieces * bank_pieces, _MOST_POINTS)

        _, down, across = self.walks
        depth, height, width = (maximum(each.size, 1) for each in self.result.spatial)
        widest = across.outputs_within(minimum(self._most_points // (down.reach + 1), _WIDEST_PATCH))
        wanted = maximum(tiling.pixels // height, min(_USUAL_WIDTH, tiling.pixels))
        self.tiles_w = ceil_div(width, minimum(wanted, widest))
        self.tile_w = ceil_div(width, self.tiles_w)
        self.patch_w = across.span(self.tile_w)
        tallest = minimum(tiling.pixels // self.tile_w, down.outputs_within(self._most_points // self.patch_w))
        self.tiles_h = ceil_div(height, tallest)
        self.tile_h = ceil_div(height, self.tiles_h)
        self.points = down.span(self.tile_h) * self.patch_w
        self.plane_pitch = round_up(self.points, bank_pieces) + skew

        self.group_blocks = ceil_div(terms.g, tiling.groups)
        self.filter_blocks = ceil_div(self.result.channel.size, tiling.filters)
        rectangles = self.tiles_w * self.tiles_h * depth * terms.n
        self.blocks = rectangles * self.group_blocks * self.filter_blocks
        self.patches = ceil_div(self.source.channel.size, tiling.channels) * self.walks[0].taps  # of a block
        self.slices = ceil_div(down.taps * across.taps * (tiling.channels // tiling.piece), tiling.slice_pieces)

        source, piece = self.source, tiling.piece
        lengths = source.channel.size, *(each.stride for each in (source.group, source.outer, *source.spatial))
        whole = (length % piece == 0 for length in lengths)
        #: Whether each piece of the input is one aligned load.
        self.has_vectors = all_of(source.channel.stride == 1, source.align >= tiling.piece_bytes, *whole)

    @property
    def rule(self) -> Rule:
        fits = all_of(self.points <= self._most_points, self.patch_w <= _WIDEST_PATCH)
        sentence = "one window spans {points} pixels; shared memory holds {most}, in rows of up to {widest}"
        return Rule(fits, sentence, points=self.points, most=self._most_points, widest=_WIDEST_PATCH)
