"""`direct3x3`: 3x3 convolutions in f32 `nchw` on plain FMAs, with rows of the output held in registers."""

from collections.abc import Mapping
from typing import Any

from ...contract import Design, Request, integer_key
from .design import DirectDesign
from .tile import derive_tile


class Direct3x3:
    required_keys = ()
    tile_keys: Mapping[str, Mapping[str, Any]] = {
        "filters_per_wave": integer_key("Output channels that a wave computes. Default: 2.", 1, 8),
        "output_lines_per_wave": integer_key("Rows of the output that each lane of a wave holds. Default: 2.", 1, 8),
        "limit_wave_count": integer_key("The most waves on a SIMD; 0, the default, is no limit.", 0, 9),
        "columns_per_lane": integer_key("Neighbouring columns that a lane computes. Default: 2.", 1, 8),
        "vector": {
            "type": "integer",
            "enum": [1, 2, 4],
            "description": "Columns in a global access. It divides columns_per_lane and the width. Default: 1.",
        },
    }

    def derive(self, request: Request) -> Design:
        return DirectDesign(request, derive_tile(request))


FAMILY = Direct3x3()
