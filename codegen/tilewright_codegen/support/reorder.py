"""Copies A with its columns in the order of a weight's rows, which act-order has sorted by group."""

from tilewright.dtypes import ITEMSIZE

from ..contract import Matrix
from ..recipe import Argument, Launch, Pointer, Value, ceil_div
from ..targets import Target
from .streaming import streaming_launch

_TILE = {"cpu": 16384, "cuda": 1024, "hip": 1024}  # columns of one row


def reorder_launch(
    target: Target, a: Matrix, copy: Matrix, order: Pointer, order_stride: Value, *, batch: Value, when: Value
) -> Launch:
    """Column i of `copy` is column `order[i]` of `a`. Each matrix of the batch has its order `order_stride` on."""
    itemsize, row_tiles = ITEMSIZE[a.dtype], ceil_div(a.columns, _TILE[target.kind])
    sizes = {"rows": a.rows, "columns": a.columns, "row_tiles": row_tiles, "pitch": copy.row_stride}
    strides = {"batch": a.batch_stride, "row": a.row_stride, "column": a.column_stride, "order": order_stride}
    arguments = (
        Argument("dense", "pointer", copy.pointer, "Element*"),
        Argument("source", "pointer", a.pointer, "const Element*"),
        Argument("order", "pointer", order, "const u32*"),
        *(Argument(name, "i64", size) for name, size in sizes.items()),
        *(Argument(f"{axis}_stride", "i64", stride) for axis, stride in strides.items()),
    )
    return streaming_launch(
        target,
        f"reorder_{8 * itemsize}bit",
        "support/reorder.j2",
        arguments,
        tiles=batch * a.rows * row_tiles,
        bytes_moved=batch * a.rows * a.columns * (2 * itemsize + 4),
        when=when,
        itemsize=itemsize,
        tile=_TILE[target.kind],
    )
