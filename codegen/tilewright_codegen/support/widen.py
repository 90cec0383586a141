"""Writes a quantised weight out as a dense matrix, on a GPU."""

from tilewright.dtypes import ITEMSIZE

from ..contract import Matrix
from ..recipe import Argument, Launch, Value, ceil_div
from ..targets import Target
from .streaming import THREADS, streaming_launch
from .weights import WeightTerms, weights_construct, weights_definition

_RUN = 8
_LINE_THREADS = 8  # together they store a cache line
_PASSES = 8
#: The stride of the dense matrix's columns is a multiple of this.
LINE = _RUN * _LINE_THREADS


def widen_launch(target: Target, weights: WeightTerms, dense: Matrix, *, matrices: Value) -> Launch:
    """`dense` is contiguous in k, and its matrices follow one another. Each weight is rounded to its type."""
    pitch, code = dense.column_stride, weights.code
    depth_tiles, column_tiles = ceil_div(pitch, _PASSES * LINE), ceil_div(dense.columns, THREADS // _LINE_THREADS)
    sizes = {"columns": dense.columns, "pitch": pitch, "depth_tiles": depth_tiles, "column_tiles": column_tiles}
    arguments = (
        Argument("dense", "pointer", dense.pointer, f"{dense.dtype}*"),
        *(Argument(name, "i64", size) for name, size in sizes.items()),
        *weights.arguments,
    )
    return streaming_launch(
        target,
        f"widen_{code.name}_{dense.dtype}",
        "support/widen.j2",
        arguments,
        tiles=matrices * column_tiles * depth_tiles,
        bytes_moved=matrices * dense.columns * (weights.column_bytes + pitch * ITEMSIZE[dense.dtype]),
        when=weights.k > 0,
        dtype=dense.dtype,
        code=code,
        weights=weights_definition(code.name),
        construct=weights_construct("weights"),
        line_threads=_LINE_THREADS,
        passes=_PASSES,
    )
