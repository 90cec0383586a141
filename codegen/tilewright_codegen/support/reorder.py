"""Copies A with its columns in the order of a weight's rows, which act-order has sorted by group."""

from dataclasses import dataclass

from tilewright.dtypes import ITEMSIZE
from tilewright.ops.grouped_gemm.problem import MOST_GROUPS

from ..contract import Matrix
from ..recipe import Argument, Condition, Launch, Pointer, Value, ceil_div
from ..targets import Target
from .groups import Groups
from .streaming import streaming_launch

_TILE = {"cpu": 16384, "cuda": 1024, "hip": 1024}  # columns of one row


@dataclass(frozen=True, eq=False)
class GroupedRows:
    """Row r of the copy is row `gather[r]` of A, if that is not null. Then `identity[r]` is set to r."""

    groups: Groups
    gather: Pointer
    identity: Pointer

    @property
    def arguments(self) -> list[Argument]:
        return [
            Argument("bounds", "pointer", self.groups.bounds, "const i32*"),
            Argument("gather", "pointer", self.gather, "const i32*"),
            Argument("identity", "pointer", self.identity, "i32*"),
            Argument("groups", "i64", self.groups.count),
        ]


def reorder_launch(
    target: Target,
    a: Matrix,
    copy: Matrix,
    order: Pointer,
    order_stride: Value,
    *,
    batch: Value,
    when: Condition,
    rows: GroupedRows | None = None,
) -> Launch:
    """Column i of `copy` is column `order[i]` of `a`. The next matrix, or group, has its order `order_stride` on."""
    itemsize, row_tiles = ITEMSIZE[a.dtype], ceil_div(a.columns, _TILE[target.kind])
    sizes = {"rows": copy.rows, "columns": a.columns, "row_tiles": row_tiles, "pitch": copy.row_stride}
    strides = {"batch": a.batch_stride, "row": a.row_stride, "column": a.column_stride, "order": order_stride}
    arguments = (
        Argument("dense", "pointer", copy.pointer, "Element*"),
        Argument("source", "pointer", a.pointer, "const Element*"),
        Argument("order", "pointer", order, "const u32*"),
        *(Argument(name, "i64", size) for name, size in sizes.items()),
        *(Argument(f"{axis}_stride", "i64", stride) for axis, stride in strides.items()),
        *(rows.arguments if rows else ()),
    )
    return streaming_launch(
        target,
        f"reorder_{'groups_' * bool(rows)}{8 * itemsize}bit",
        "support/reorder.j2",
        arguments,
        tiles=batch * copy.rows * row_tiles,
        bytes_moved=batch * copy.rows * a.columns * (2 * itemsize + 4),
        when=when,
        itemsize=itemsize,
        has_groups=bool(rows),
        most_groups=MOST_GROUPS,
        tile=_TILE[target.kind],
    )
