"""`block_cast`: rounds each 128 of a row to fp8 under a scale of their own, in one pass, on GPUs and CPUs."""

from collections.abc import Mapping

from tilewright.dtypes import DTYPES
from tilewright.weights import WIDENED_TYPES

from ...contract import Design, Impossible, Request
from .design import CastDesign


class BlockCast:
    quantizes = True
    required_keys = ()
    tile_keys: Mapping[str, Mapping[str, object]] = {
        "blocks": {
            "type": "integer",
            "enum": [4, 8, 16, 32, 64],
            "description": "Blocks of 128 in one piece of work. Default: 16 on a GPU, and 64 on a CPU.",
        },
    }

    def derive(self, request: Request) -> Design:
        target = request.target
        if request.op != "quantize":
            raise Impossible("the family lacks the operation", f"block_cast takes quantize, not {request.op}")
        if request.dtype not in WIDENED_TYPES or not DTYPES[request.out_dtype].is_fp8:
            message = f"quantize takes {', '.join(WIDENED_TYPES)} to fp8, as in {{in: bf16, out: f8e4m3}}"
            raise Impossible("the operation lacks the types", message)
        if target.is_gpu and request.out_dtype not in target.dtypes:
            raise Impossible("the target lacks the type", f"{target.name} multiplies no {request.out_dtype}")
        return CastDesign(request, request.tile.get("blocks", 16 if target.is_gpu else 64))


FAMILY = BlockCast()
