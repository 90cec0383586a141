"""Copies between an operand with any strides and a dense, aligned copy of it in the workspace."""

import math
from collections.abc import Sequence
from dataclasses import replace

from tilewright.dtypes import ITEMSIZE
from tilewright.problems import FULL_ALIGNMENT

from ..contract import Matrix
from ..recipe import (
    Argument,
    Condition,
    Launch,
    Pointer,
    Rule,
    Solution,
    Value,
    bit_length,
    ceil_div,
    magnitude,
    maximum,
    minimum,
    where,
)
from ..targets import Target
from .limbs import LIMB_TYPE, LIMBS, LIMBS_DEFINITION
from .streaming import THREADS, streaming_launch

#: The size and the stride of each axis that counts matrices, from the outermost in the dense copy.
Planes = Sequence[tuple[Value, Value]]

_GPU_PASSES = 2  # vectors that a thread has in flight
_TILE_BITS = (_GPU_PASSES * THREADS - 1).bit_length()
_TRANSPOSING_COST = 1.3  # over a straight copy, as measured on an H100
_CPU_TILE_ROWS, _CPU_TILE_COLUMNS = 32, 256


def repack_launch(
    target: Target, source: Matrix, destination: Matrix, *, batch: Value, width: Value, when: Condition
) -> Launch:
    """Copies `batch` matrices. One side is a dense, padded copy; as the destination, its rows are `width` long."""
    outward = destination.padded is not True
    strided, dense = (destination, source) if outward else (source, destination)
    pitch = dense.row_stride if outward else width
    planes = [(batch, strided.batch_stride)]
    limbs = None if dense.dtype == strided.dtype else dense.limb_bytes
    return copy_launch(
        target, strided, planes, dense.pointer, pitch=pitch, outward=outward, when=when, limb_bytes=limbs
    )


def copy_launch(
    target: Target,
    strided: Matrix,
    planes: Planes,
    dense: Pointer,
    *,
    pitch: Value,
    outward: bool,
    when: Condition,
    limb_bytes: Value | None = None,
) -> Launch:
    """Copies matrices into `dense`, filling each row with zeros up to `pitch` elements; or `outward`, back from it.

    `dense` and `pitch` are multiples of 16 bytes. `planes` takes the place of the matrix's own batch stride.
    With `limb_bytes`, a GPU splits f32 into limbs, and writes their copies that far apart.
    """
    itemsize, splits = ITEMSIZE[strided.dtype], limb_bytes is not None
    moved = itemsize + (LIMBS * ITEMSIZE[LIMB_TYPE] if splits else itemsize)
    vector = FULL_ALIGNMENT // itemsize
    count = math.prod(size for size, _ in planes)
    arguments = [
        Argument("strided", "pointer", strided.pointer, "Element*" if outward else "const Element*"),
        Argument("dense", "pointer", dense, "const Element*" if outward else "u16*" if splits else "Element*"),
        *([Argument("limb_bytes", "i64", limb_bytes)] if limb_bytes is not None else []),
        Argument("rows", "i64", strided.rows),
        Argument("columns", "i64", strided.columns),
        Argument("pitch", "i64", pitch),
        Argument("row_stride", "i64", strided.row_stride),
        Argument("column_stride", "i64", strided.column_stride),
    ]
    for axis, (size, stride) in enumerate(planes):
        arguments.append(Argument(f"plane_stride_{axis}", "i64", stride))
        if axis:
            arguments.append(Argument(f"planes_{axis}", "i64", size))
    transposing = (strided.row_stride != 0) & (magnitude(strided.row_stride) < magnitude(strided.column_stride))
    if target.is_gpu:
        # A tile is 128 bytes wide when it is turned, and otherwise a warp's 512, unless rows are shorter.
        # It is wider where there are too few rows to fill it, as the taps of a filter are.
        filling = _TILE_BITS - bit_length(maximum(strided.rows, 1) - 1)
        width_bits = minimum(bit_length(pitch // vector - 1), maximum(where(transposing, 3, 5), filling))
        tile_rows, tile_columns = _GPU_PASSES * THREADS // 2**width_bits, vector * 2**width_bits
        arguments += [
            Argument("transposing", "i32", where(transposing, 1, 0)),
            Argument("width_bits", "i32", width_bits),
        ]
    else:
        tile_rows, tile_columns = _CPU_TILE_ROWS, _CPU_TILE_COLUMNS
    row_tiles, column_tiles = ceil_div(strided.rows, tile_rows), ceil_div(pitch, tile_columns)
    arguments += [Argument("row_tiles", "i64", row_tiles), Argument("column_tiles", "i64", column_tiles)]
    return streaming_launch(
        target,
        f"{'unpack' if outward else 'limbs' if splits else 'repack'}_{8 * itemsize}bit_{len(planes) + 2}d",
        f"support/repack_{'gpu' if target.is_gpu else 'cpu'}.j2",
        tuple(arguments),
        tiles=count * row_tiles * column_tiles,
        bytes_moved=count * strided.rows * pitch * where(transposing, moved * _TRANSPOSING_COST, moved),
        when=when,
        itemsize=itemsize,
        vector=vector,
        outward=outward,
        limbs=splits and LIMBS_DEFINITION,
        plane_axes=len(planes),
        passes=_GPU_PASSES,
        tile_rows=_CPU_TILE_ROWS,
        tile_columns=_CPU_TILE_COLUMNS,
    )


def with_copies(
    inner: Solution, rules: Sequence[Rule], before: Sequence[Launch], after: Sequence[Launch], copied_bytes: Value
) -> Solution:
    """A family's solution between the launches that repack its operands, under the rules that placed them."""
    return replace(
        inner,
        rules=(*rules, *inner.rules),
        launches=(*before, *inner.launches, *after),
        workspace_bytes=copied_bytes + inner.workspace_bytes,
        main=len(before) + inner.main,
    )
