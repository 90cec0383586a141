"""Turns a convolution over very few channels into one whose channels are a whole row of the filter.

In a copy of x with the padding written out, the pixels under one row of the filter are contiguous. A tensor map can
read them as one long pixel, whose neighbour starts one stride further on and so overlaps it.
"""

from dataclasses import dataclass, replace

from tilewright.problems import FULL_ALIGNMENT

from ...contract import WORKSPACE_ALIGNMENT
from ...ops.conv.terms import ConvTerms, Extent, Tensor
from ...recipe import Argument, Launch, Pointer, Rule, Value, ceil_div, round_up, where
from ...support.streaming import THREADS, streaming_launch
from ...targets import Target

_ELEMENT_BYTES = 2
_VECTOR = FULL_ALIGNMENT // _ELEMENT_BYTES
_PASSES = 2  # vectors that a thread has in flight


@dataclass(frozen=True, eq=False)
class Folded:
    terms: ConvTerms
    rules: tuple[Rule, ...]
    before: tuple[Launch, ...]
    after: tuple[Launch, ...]
    workspace_bytes: Value


def fold_width(terms: ConvTerms, target: Target, panel_width: int) -> Folded:
    """Backward-weight writes the folded filter, in whole panels, and copies it out afterwards."""
    forward = terms.direction == "forward"
    size, stride, count = terms.filter[-1], terms.stride[-1], terms.output[-1]
    # Every window must start on 16 bytes.
    channels = where((terms.c <= _VECTOR // 2) & (stride % 2 == 0), _VECTOR // 2, _VECTOR)
    # TMA is faster with whole lines, but forward the next pixels of x must not meet zeros in w: they may be infinite.
    window = Extent(size * channels if forward else round_up(size * channels, panel_width), 1)

    def copy(tensor: Tensor, pitch: Value, pad: Value, last: Extent, offset: Value) -> tuple[Tensor, Launch, Value]:
        depth, height, _ = (axis.size for axis in tensor.spatial)
        spatial = Extent(depth, height * pitch), Extent(height, pitch), last
        outer = Extent(tensor.outer.size, depth * height * pitch)
        pointer = terms.workspace.plus(offset)
        folded = Tensor(tensor.name, pointer, tensor.dtype, tensor.group, outer, window, spatial, FULL_ALIGNMENT)
        vectors = outer.size * outer.stride // _VECTOR
        launch = _pad_launch(target, tensor, pointer, vectors, pitch=pitch, channels=channels, pad=pad)
        return folded, launch, offset + round_up(vectors * FULL_ALIGNMENT, WORKSPACE_ALIGNMENT)

    w, pad_w, used = copy(terms.w, round_up(window.size, _VECTOR), 0, Extent(1, 0), 0)
    x_pitch = round_up((count - 1) * stride * channels + window.size, _VECTOR)
    x, pad_x, used = copy(terms.x, x_pitch, terms.pad[-1], Extent(count, stride * channels), used)
    plain_width = {"image": count, "filter": 1, "stride": 1, "dilation": 1, "pad": 0, "pad_end": 0}
    axes = {name: (*getattr(terms, name)[:-1], value) for name, value in plain_width.items()}
    rules = (
        Rule(terms.c <= _VECTOR, "it takes up to {most} channels, not {channels}", most=_VECTOR, channels=terms.c),
        Rule(terms.dilation[-1] == 1, "it takes no dilation along w"),
    )
    before, after = ((pad_w, pad_x), ()) if forward else ((pad_x,), (pad_w,))
    return Folded(replace(terms, x=x, w=w, c=window.size, **axes), rules, before, after, used)  # type: ignore[arg-type]


def _pad_launch(
    target: Target, tensor: Tensor, copy: Pointer, vectors: Value, *, pitch: Value, channels: Value, pad: Value
) -> Launch:
    extents = dict(zip("ncdhw", tensor.extents[1:], strict=True))
    outward = tensor.name == "out"
    arguments = (
        Argument("tensor", "pointer", tensor.pointer, "u16*" if outward else "const u16*"),
        Argument("copy", "pointer", copy, "const Vector*" if outward else "Vector*"),
        *(Argument(f"stride_{axis}", "i64", extent.stride) for axis, extent in extents.items()),
        *(Argument(f"size_{axis}", "u32", extents[axis].size) for axis in "cdhw"),
        Argument("vectors", "i32", vectors),
        Argument("row_vectors", "u32", pitch // _VECTOR),
        Argument("pixels_in_vector", "u32", _VECTOR // channels),
        Argument("pad", "u32", pad),
    )
    return streaming_launch(
        target,
        "hopper_unpad_pixels" if outward else "hopper_pad_pixels",
        "hopper/pad_pixels.j2",
        arguments,
        tiles=ceil_div(vectors, THREADS * _PASSES),
        bytes_moved=2 * vectors * FULL_ALIGNMENT,
        when=True,
        passes=_PASSES,
        outward=outward,
    )
