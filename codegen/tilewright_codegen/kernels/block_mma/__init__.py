"""`block_mma`: one block multiplies one tile, on any GPU's matrix instructions or on plain FMA."""

from collections.abc import Mapping
from typing import Any

from tilewright.dtypes import PRECISIONS

from ...contract import WIDEN_KEY, Design, Impossible, Request, integer_key
from ...support.block_scales import SCALES_KEY
from .design import derive_design
from .tiling import PIPELINES, default_vector


def _power_of_two(description: str, maximum: int) -> dict[str, Any]:
    return {
        "type": "integer",
        "enum": [1 << power for power in range(maximum.bit_length())],
        "description": description,
    }


def _sizes(meaning: str, example: str) -> dict[str, Any]:
    pattern = "x".join("[1-9][0-9]{0,8}" for _ in example.split("x"))
    description = f"{meaning}, such as {example}."
    return {"type": "string", "pattern": f"^{pattern}$", "examples": [example], "description": description}


class BlockMma:
    weight_operations = ("gemm", "grouped_gemm", "experts")
    grouped_forms = ("rows", "weights")
    precisions = PRECISIONS
    required_keys = ("m", "n", "k")
    tile_keys: Mapping[str, Mapping[str, Any]] = {
        "m": integer_key("Rows of a block's tile.", maximum=1024),
        "n": integer_key("Columns of a block's tile.", maximum=1024),
        "k": integer_key("Depth of one step of the main loop.", maximum=1024),
        "threads": integer_key("Threads in a block.", maximum=1024),
        "vector": _power_of_two("Elements in a global access; by default, 16 bytes of them.", 16),
        "stages": integer_key("Copies of the operand tiles in shared memory.", maximum=8),
        "atom": _sizes("The matrix instruction's shape", "32x32x8"),
        "atoms_per_wave": _sizes("A wave's atoms along m and n", "4x2"),
        "k_pack_a": _power_of_two("Neighbours in k of A that stand together in shared memory.", 128),
        "k_pack_b": _power_of_two("Neighbours in k of B that stand together in shared memory.", 128),
        "index_bits": {"type": "integer", "enum": [32, 64], "description": "Width of offsets; 64 with `repack`."},
        "pipeline": {
            "type": "string",
            "enum": list(PIPELINES),
            "description": "The main loop. On CDNA, `interleaved` spreads memory work among the MFMAs, and `direct` "
            "also loads straight to LDS.",
        },
        "pixel_vectors": {
            "type": "boolean",
            "description": "In backward_weight with nchw and filter1x1_pad0, load vectors of pixels. The stride is 1.",
        },
        "scales": SCALES_KEY,
        "widen": WIDEN_KEY,
    }

    def derive(self, request: Request) -> Design:
        if not request.target.is_gpu:
            raise Impossible("the family lacks the target", f"block_mma is for GPUs, not for {request.target.name}")
        vector, widest = request.tile.get("vector", 1), default_vector(request.dtype)
        if vector > widest:
            message = f"vector: {vector} of {request.dtype} is wider than a global access, which holds {widest}"
            raise Impossible("the vector is too wide", message, ("vector",))
        return derive_design(request)


FAMILY = BlockMma()
