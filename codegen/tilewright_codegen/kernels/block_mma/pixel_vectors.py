"""The weight gradient of a 1x1 convolution in `nchw`, read in vectors of pixels.

Its k counts the pixels of all images. No vector crosses from one image to the next, so x and dy need no copy.
"""

from collections.abc import Iterator

from tilewright.dtypes import ITEMSIZE

from ...contract import Impossible, Request
from ...ops.conv.solution import axes_rule
from ...ops.conv.terms import ConvTerms, merged
from ...recipe import Rule, all_of
from .tiling import is_pipelined

_KEY = "pixel_vectors"


def has_pixel_vectors(request: Request) -> bool:
    return bool(request.tile.get(_KEY))


def check_pixel_vectors(request: Request) -> None:
    kind = request.direction, request.layout, request.specialization
    if kind != ("backward_weight", "nchw", "filter1x1_pad0") or is_pipelined(request.tile):
        message = f"{_KEY} is for the plain loop, in backward_weight with nchw and filter1x1_pad0"
        raise Impossible("no vectors of pixels", message, (_KEY,))


def pixel_vector_rules(terms: ConvTerms, vector: int) -> Iterator[Rule]:
    yield axes_rule("stride", terms.stride, (1, 1, 1))
    for tensor in (terms.x, terms.y):
        (pixels, is_even), name, size = merged(tensor.spatial), tensor.name, vector * ITEMSIZE[tensor.dtype]
        yield Rule(
            all_of(is_even, pixels.stride == 1), "the pixels of an image of {name} are not contiguous", name=name
        )
        sentence = "an image has {pixels} pixels, not a multiple of the vector width {vector}"
        yield Rule(pixels.size % vector == 0, sentence, pixels=pixels.size, vector=vector)
        sentence = "an image of {name} does not start at a multiple of {size} bytes"
        yield Rule(
            tensor.is_aligned(vector, tensor.group, tensor.outer, tensor.channel), sentence, name=name, size=size
        )
