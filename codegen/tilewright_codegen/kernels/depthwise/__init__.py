"""`depthwise`: convolutions with one channel and one filter in a group, where a matrix tile would be almost empty."""

from collections.abc import Mapping
from typing import Any

from tilewright.dtypes import ITEMSIZE
from tilewright.problems import FULL_ALIGNMENT

from ...contract import Design, Impossible, Request, integer_key
from ...ops.conv.solution import BIAS_KEY
from .design import DepthwiseDesign
from .strip_tile import derive_strip_tile
from .strips import StripDesign

_MOST_SUMS = 72  # for a thread
#: Pixels, and taps for backward-weight: the fastest on an H100, and on AMD few enough that no target spills.
_DEFAULT_POINTS = {"cuda": (7, 9), "hip": (4, 5)}


class Depthwise:
    required_keys = ()
    tile_keys: Mapping[str, Mapping[str, Any]] = {
        "points": integer_key("Pixels that a thread computes; for backward-weight without strips, taps.", maximum=16),
        "vector": {
            "type": "integer",
            "enum": [1, 2, 4, 8],
            "description": "Neighbouring groups in a global access. Default: several for nhwc, otherwise 1.",
        },
        "taps": integer_key("Makes a thread's pixels a strip, whose inputs serve this many taps at once.", maximum=16),
        "stride": integer_key("The one stride along a strip that the instance takes. Default: 1.", maximum=4),
        "bias": BIAS_KEY,
    }

    def derive(self, request: Request) -> Design:
        target = request.target
        if not target.is_gpu:
            raise Impossible("the family lacks the target", f"depthwise is for GPUs, not for {target.name}")
        if request.op != "conv" or request.specialization != "default":
            raise Impossible("the family lacks the operation", "depthwise takes only convolutions, as `default`")
        if request.dtype not in target.dtypes:
            raise Impossible("the target lacks the type", f"{target.name} has no {request.dtype}")
        widest = FULL_ALIGNMENT // max(2, ITEMSIZE[request.dtype], ITEMSIZE[request.out_dtype])
        vector = request.tile.get("vector", widest if request.layout == "nhwc" else 1)
        if vector > widest:
            message = f"vector: {vector} is wider than a global access, which holds {widest}"
            raise Impossible("the vector is too wide", message, ("vector",))
        if "taps" in request.tile:
            return StripDesign(request, derive_strip_tile(request))
        if "stride" in request.tile:
            raise Impossible("a stride needs strips", "stride is that along a strip, so it needs taps")
        pixels, taps = _DEFAULT_POINTS[target.kind]
        points = request.tile.get("points", taps if request.direction == "backward_weight" else pixels)
        if points * vector > _MOST_SUMS:
            message = (
                f"{points} points of {vector} groups are {points * vector} sums a thread; the limit is {_MOST_SUMS}"
            )
            raise Impossible("too many registers", message, ("points", "vector"))
        return DepthwiseDesign(request, points, vector)


FAMILY = Depthwise()
