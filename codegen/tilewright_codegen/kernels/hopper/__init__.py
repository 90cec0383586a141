"""`hopper`: persistent blocks in which one warp loads with TMA and warpgroups multiply with wgmma."""

from collections.abc import Mapping
from typing import Any

from tilewright.dtypes import PRECISIONS

from ...contract import WIDEN_KEY, Design, Request, integer_key
from ...ops.conv.solution import BIAS_KEY
from ...support.block_scales import SCALES_KEY
from ...support.weights import GROUP_KEY
from .design import derive_design
from .tile import MAX_STAGES


def _flag(description: str) -> dict[str, Any]:
    return {"type": "boolean", "description": description}


class Hopper:
    grouped_forms = ("rows", "weights")
    precisions = PRECISIONS
    weight_operations = ("gemm",)
    required_keys = ("m", "n", "k")
    tile_keys: Mapping[str, Mapping[str, Any]] = {
        "m": integer_key("Rows of a block's tile.", 1, 1024),
        "n": integer_key("Columns of a block's tile.", 1, 1024),
        "k": integer_key("Depth of one step of the main loop.", 1, 1024),
        "swap": _flag("Multiply B by A, so that m may be any multiple of 8; by default, where 64 does not divide m."),
        "consumers": integer_key("Warpgroups that multiply.", 1, 2),
        "pingpong": _flag("Two consumers take whole tiles in turn, so that one's epilogue hides behind the other."),
        "stages": integer_key(
            "Steps of k in shared memory or on their way; what is left stages the output.", 2, MAX_STAGES
        ),
        "resident": integer_key("Blocks that fit on a multiprocessor together.", 1, 4),
        "sliced": _flag("Cut k into slices whose sums go to the workspace, for a second launch to add up."),
        "bias": BIAS_KEY,
        "widen": WIDEN_KEY,
        "scales": SCALES_KEY,
        "limbs": _flag("Multiply f32 with all of its bits, as three limbs of bf16. It needs `repack: true`."),
        "group": GROUP_KEY,
    }

    def derive(self, request: Request) -> Design:
        return derive_design(request)


FAMILY = Hopper()
