"""The keys of a `cpu_packed` tile, and which of the family's designs a request gets."""

from collections.abc import Callable, Mapping
from typing import Any

from ...contract import Design, Impossible, Request, integer_key
from .conv import derive_conv
from .depthwise import derive_depthwise
from .grouped_gemm import over_groups
from .overlap import derive_overlapped
from .packed import derive_packed
from .planar import derive_planar
from .small import derive_small
from .streamed import MOST_FEW, derive_streamed
from .weighted import derive_weighted

_LARGEST = {"m": 4096, "n": 4096, "k": 4096, "depth": 4096}
_DESIGNS: Mapping[tuple[str, str], Callable[[Request], Design]] = {
    ("gemm", "packed"): derive_packed,
    ("gemm", "streamed"): derive_streamed,
    ("gemm", "small"): derive_small,
    ("grouped_gemm", "packed"): lambda request: over_groups(derive_packed(request)),
    ("grouped_gemm", "streamed"): lambda request: over_groups(derive_streamed(request)),
    ("conv", "packed"): derive_conv,
    ("conv", "depthwise"): derive_depthwise,
    ("conv", "grouped"): derive_depthwise,
    ("conv", "planar"): derive_planar,
    ("conv", "overlapped"): derive_overlapped,
}
#: The same for a quantised B, on either path.
_WEIGHTED: Mapping[str, Callable[[Request, str], Design]] = {
    "gemm": derive_weighted,
    "grouped_gemm": lambda request, path: over_groups(derive_weighted(request, path)),
}


class CpuPacked:
    weight_operations = ("gemm", "grouped_gemm", "experts")
    required_keys = ("m", "n", "k")
    grouped_forms = ("rows", "weights")
    tile_keys: Mapping[str, Mapping[str, Any]] = {
        "m": integer_key("The most rows of the output that a thread works on at a time."),
        "n": integer_key("The most columns of the output that a thread works on at a time."),
        "k": integer_key("The step along k."),
        "path": {
            "enum": ["packed", "streamed", "small", "depthwise", "grouped", "planar", "overlapped"],
            "description": "Whether both operands are packed; a GEMM's larger one (streamed) or its A (small) is read "
            "in place; a convolution is direct, with vectors of single channels (depthwise), of narrow groups "
            "(grouped) or of pixels (planar); or backward-data is a GEMM and an overlap-add (overlapped). "
            f"By default, a GEMM tile whose m or n is at most {MOST_FEW} is streamed.",
        },
        "depth": integer_key("How much of k is packed at a time: a multiple of k."),
        "register_tile": {
            "type": "string",
            "pattern": "^[1-9][0-9]?x[1-9][0-9]?$",
            "description": "Rows and columns of the sums that the packed path holds in registers, such as 6x16.",
        },
        "group_n": integer_key("Columns of B that the packed path keeps in the L2 cache."),
        "vector": {
            "enum": [1, 2, 4, 8, 16, 32, 64],
            "description": "The alignment, in elements, that the instance asks of its operands. "
            "It is 1 unless given, because a CPU loads whole vectors from any address.",
        },
    }

    def derive(self, request: Request) -> Design:
        target, tile = request.target, request.tile
        if target.kind != "cpu":
            raise Impossible("not a CPU", f"cpu_packed is for CPUs, and {target.name} is a GPU")
        if request.dtype not in target.dtypes:
            raise Impossible("no such type", f"{target.name} has {', '.join(target.dtypes)}, not {request.dtype}")
        if request.dtype == "f64" and (request.op != "gemm" or request.weight):
            raise Impossible("no such type", "f64 is for GEMM with a dense B")
        for key, largest in _LARGEST.items():
            if tile.get(key, 0) > largest:
                raise Impossible("tile too large", f"{key} = {tile[key]:,} is past the limit of {largest:,}", (key,))
        if tile.get("depth", 0) % tile["k"]:
            message = f"depth = {tile['depth']} is not a multiple of k = {tile['k']}"
            raise Impossible("depth not a multiple of k", message, ("depth",))
        is_thin = (request.op, "streamed") in _DESIGNS and min(tile["m"], tile["n"]) <= MOST_FEW
        path = tile.get("path", "streamed" if is_thin else "packed")
        if (request.op, path) not in _DESIGNS:
            raise Impossible("no such path", f"a {request.op} has no {path} path", ("path",))
        for key in ("register_tile", "group_n"):
            if key in tile and path != "packed":
                raise Impossible("key of another path", f"{key} belongs to path: packed, and this tile is {path}")
        if request.weight and path == "small":
            raise Impossible("no such path", "a quantised B takes the packed path or the streamed one", ("path",))
        return _WEIGHTED[request.op](request, path) if request.weight else _DESIGNS[request.op, path](request)


FAMILY = CpuPacked()
