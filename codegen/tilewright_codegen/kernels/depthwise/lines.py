"""A flat depthwise convolution seen as lines of pixels, which are rows or columns as the strides make best."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from tilewright.dtypes import ITEMSIZE

from ...ops.conv.solution import axes_rule
from ...ops.conv.terms import ConvTerms, Extent, Tensor
from ...recipe import Condition, Pointer, Rule, Value, all_of, bit_length, either, magnitude, maximum

_MOST_SPAN = 2**31 - 1
_MOST_SIDE = 2**26  # leaves room for a strip's worth of strides


@dataclass(frozen=True, eq=False)
class Axis:
    """Place i of the map meets, through tap t, place (i * stride - pad + t) / 2^phase_bits of the source, if whole."""

    source: Extent
    map: Extent
    taps: Extent
    stride: Value
    phase_bits: Value
    pad: Value

    @property
    def phases(self) -> Value:
        return 2**self.phase_bits


@dataclass(frozen=True, eq=False)
class Lines:
    """The map is y and the source x; backward-data exchanges them, and turns the filter round."""

    source: Tensor
    map: Tensor
    first_weight: Pointer
    along: Axis
    across: Axis
    channels_last: Condition
    are_rows: Condition

    @property
    def window(self) -> Value:
        return self.along.taps.size * self.across.taps.size

    @staticmethod
    def of(terms: ConvTerms) -> "Lines":
        backward = terms.direction == "backward_data"
        source, feature_map = (terms.y, terms.x) if backward else (terms.x, terms.y)

        def axis(index: int) -> Axis:
            extents = source.spatial[index], feature_map.spatial[index]
            taps, stride, pad = terms.w.spatial[index], terms.stride[index], terms.pad[index]
            if not backward:
                return Axis(*extents, taps, stride, 0, pad)
            return Axis(*extents, Extent(taps.size, -taps.stride), 1, bit_length(stride - 1), taps.size - 1 - pad)

        last_weight = sum((taps.size - 1) * taps.stride for taps in terms.w.spatial[1:]) * ITEMSIZE[terms.w.dtype]
        # Lanes run through the groups or, where those lie apart, across the lines: which must then be columns.
        channels_last = source.group.stride == 1
        are_rows = channels_last | (feature_map.spatial[1].size == 1)
        down, sideways = axis(1), axis(2)
        along, across = either(are_rows, (sideways, down), (down, sideways))
        first_weight = terms.w.pointer.plus(last_weight if backward else 0)
        return Lines(source, feature_map, first_weight, along, across, channels_last, are_rows)


def line_rules(terms: ConvTerms) -> Iterator[Rule]:
    """When `Lines` describes a problem, and 32-bit offsets reach all of it."""
    is_flat = all_of(terms.image[0] == 1, terms.filter[0] == 1, terms.pad[0] + terms.pad_end[0] == 0)
    yield Rule(is_flat, "it takes only flat images, with no padding in depth")
    yield axes_rule("dilation", terms.dilation, (1, 1, 1))
    if terms.direction == "backward_data":
        for stride in terms.stride[1:]:
            yield Rule(stride == 2 ** bit_length(stride - 1), "the stride {stride} is no power of two", stride=stride)
    # Offsets are also formed for places in the padding, though never used.
    margins = list(map(sum, zip(terms.pad, terms.pad_end, terms.filter, terms.stride, strict=True)))
    side = maximum(terms.g, math.prod(terms.filter), *map(sum, zip(terms.image, margins, strict=True)))
    sentence = "an axis reaches over {side} elements; the limit is {most}"
    yield Rule(side <= _MOST_SIDE, sentence, side=side, most=_MOST_SIDE)
    sentence = "{name} spans {span} elements, too many for 32-bit indices"
    for tensor in (terms.x, terms.w, terms.y):
        span = sum((each.size - 1) * magnitude(each.stride) for each in tensor.extents)
        span += sum(
            margin * magnitude(each.stride) for margin, each in zip(margins[1:], tensor.spatial[1:], strict=True)
        )
        yield Rule(span < _MOST_SPAN, sentence, name=tensor.name, span=span)
