"""Copies columns of several matrices that stand side by side into one dense matrix in the workspace."""

from collections.abc import Sequence

from tilewright.dtypes import ITEMSIZE

from ..contract import Matrix
from ..recipe import Argument, Condition, Launch, Value, ceil_div
from ..targets import Target
from .streaming import streaming_launch

_TILE = 1024  # elements of the copy


def join_launch(
    target: Target,
    parts: Sequence[Matrix],
    first_column: Value,
    copy: Matrix,
    order: str,
    *,
    batch: Value,
    when: Condition,
) -> Launch:
    """Fills `copy` from `first_column` of the parts on. Its rows are theirs, or in the `order` c their columns."""
    itemsize, elements = ITEMSIZE[copy.dtype], batch * copy.rows * copy.row_stride
    sizes = {"elements": elements, "lines": copy.rows, "length": copy.columns, "pitch": copy.row_stride}
    arguments = [
        Argument("dense", "pointer", copy.pointer, "Element*"),
        *(Argument(name, "i64", size) for name, size in sizes.items()),
        Argument("first_column", "i64", first_column),
        Argument("lines_are_rows", "i64", int(order == "r")),
    ]
    for index, part in enumerate(parts):
        strides = {"batch": part.batch_stride, "row": part.row_stride, "column": part.column_stride}
        arguments.append(Argument(f"part_{index}", "pointer", part.pointer, "const Element*"))
        arguments += [Argument(f"{axis}_stride_{index}", "i64", stride) for axis, stride in strides.items()]
        arguments += [Argument(f"columns_{index}", "i64", part.columns)] * (index < len(parts) - 1)
    return streaming_launch(
        target,
        f"join_{8 * itemsize}bit",
        "support/join.j2",
        tuple(arguments),
        tiles=ceil_div(elements, _TILE),
        bytes_moved=elements * 32,  # each element is found by itself, which takes as long as moving so many
        when=when,
        itemsize=itemsize,
        parts=len(parts),
        tile=_TILE,
    )
