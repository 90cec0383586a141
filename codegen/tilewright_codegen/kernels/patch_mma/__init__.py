"""`patch_mma`: convolutions with few channels in a group, whose taps all read one patch in shared memory."""

from collections.abc import Mapping
from typing import Any

from ...contract import Design, Request, integer_key
from .design import PatchDesign
from .tiling import derive_tiling


def _one_of(description: str, *values: int) -> dict[str, Any]:
    return {"type": "integer", "enum": list(values), "description": description}


class PatchMma:
    required_keys = ("m", "n", "k")
    tile_keys: Mapping[str, Mapping[str, Any]] = {
        "m": integer_key("Pixels of the output that a block computes.", 16, 512),
        "n": _one_of("Channels of the output that it computes in each group.", 4, 8, 16, 32, 64),
        "k": _one_of("Channels of the input that a patch holds for each group.", 4, 8, 16, 32, 64),
        "groups": _one_of("Groups that a block takes side by side. Default: 1.", 1, 2, 4, 8),
    }

    def derive(self, request: Request) -> Design:
        return PatchDesign(request, derive_tiling(request))


FAMILY = PatchMma()
