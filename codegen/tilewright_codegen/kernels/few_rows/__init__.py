"""`few_rows`: B streams from global memory straight into registers, past a few rows of A."""

from collections.abc import Mapping

from ...contract import Design, Request, integer_key
from ...support.weights import GROUP_KEY
from .design import FewRowsDesign
from .small import SmallDesign
from .tiling import derive_tiling


class FewRows:
    weight_operations = ("gemm", "grouped_gemm", "experts")
    grouped_forms = ("rows",)
    required_keys = ("m", "n", "k")
    tile_keys: Mapping[str, Mapping[str, object]] = {
        "m": integer_key("Rows of a block's tile.", maximum=128),
        "n": integer_key("Columns of a block's tile.", maximum=1024),
        "k": integer_key("Depth of one step of a block, which its waves divide.", maximum=4096),
        "threads": integer_key("Threads in a block. Default: 256.", maximum=1024),
        "waves_across": integer_key("Waves that stand side by side and share A. The others divide k.", maximum=32),
        "vector": {
            "type": "integer",
            "enum": [1, 2, 4, 8],
            "description": "Elements in a load of a dense B; by default, 16 bytes of them.",
        },
        "group": GROUP_KEY,
        "only_unaligned": {
            "type": "boolean",
            "description": "Leave to other instances the products whose inputs both have their rows on 16 bytes.",
        },
        "small": {
            "type": "boolean",
            "description": "Take only small products, with a kernel of as few instructions as can be.",
        },
    }

    def derive(self, request: Request) -> Design:
        return (SmallDesign if request.tile.get("small") else FewRowsDesign)(request, derive_tiling(request))


FAMILY = FewRows()
