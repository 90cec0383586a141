"""The passes round the products of experts: sorting the tokens' choices by expert, and adding up each token's rows."""

from collections.abc import Mapping
from dataclasses import dataclass

from tilewright.dtypes import ITEMSIZE
from tilewright.problems import FULL_ALIGNMENT

from ..contract import Matrix
from ..recipe import (
    UNITS,
    Argument,
    Launch,
    Pointer,
    Value,
    bit_length,
    ceil_div,
    divisor_arguments,
    maximum,
    minimum,
)
from ..targets import Target
from .groups import BAND, Groups, Strips, table_arguments
from .streaming import THREADS, streaming_launch

_SORT_THREADS = 512
_CPU_RUN = 256  # columns
_CPU_TILE = 1 << 17  # elements read, which are worth waking a thread for


@dataclass(frozen=True, eq=False)
class Router:
    """What the caller's router chose: an id and a weight for each of `top` turns of each token.

    `weights` are f32, or else have the type of their matrix.
    """

    ids: Matrix
    id_bytes: Value
    weights: Matrix
    weights_are_f32: Value

    @property
    def top(self) -> Value:
        return self.ids.columns

    @property
    def choices(self) -> Value:
        return self.ids.rows * self.top


@dataclass(frozen=True, eq=False)
class Sorted:
    """Arrays of four bytes for each choice: its row or -1, and then for each row its token and its weight."""

    places: Pointer
    tokens: Pointer
    weights: Pointer


def sort_launch(target: Target, router: Router, into: Sorted, groups: Groups, tables: Mapping[str, Strips]) -> Launch:
    """A stable counting sort, which also fills the groups' tables."""
    ids, weights, words = router.ids, router.weights, router.id_bytes // 4
    arguments = [
        Argument("ids", "pointer", ids.pointer, "const i32*"),
        Argument("ids_stride_token", "i64", ids.row_stride * words),
        Argument("ids_stride_top", "i64", ids.column_stride * words),
        Argument("last_word", "i32", words - 1),
        Argument("weights", "pointer", weights.pointer, "const void*"),
        Argument("weights_stride_token", "i64", weights.row_stride),
        Argument("weights_stride_top", "i64", weights.column_stride),
        Argument("weights_are_f32", "i32", router.weights_are_f32),
        Argument("choices", "i32", router.choices),
        *divisor_arguments("top", router.top),
        Argument("places", "pointer", into.places, "i32*"),
        Argument("row_tokens", "pointer", into.tokens, "i32*"),
        Argument("row_weights", "pointer", into.weights, "f32*"),
        *table_arguments(groups, tables),
    ]
    blocks: Value = 1
    if target.is_gpu:
        run = _SORT_THREADS * maximum(ceil_div(router.choices, _SORT_THREADS * maximum(UNITS - 1, 1)), 1)
        arguments.append(Argument("run", "i32", run))
        blocks = ceil_div(router.choices, run) + 1
    return streaming_launch(
        target,
        "_".join(("sort_by_expert", weights.dtype, *tables)),
        "support/sort.j2",
        tuple(arguments),
        tiles=blocks,
        bytes_moved=router.choices * router.id_bytes * (blocks + 4),
        when=True,
        threads=_SORT_THREADS,
        tables=list(tables),
        band=BAND,
        dtype=weights.dtype,
    )


def gather_launch(target: Target, source: Matrix, index: Pointer, out: Matrix) -> Launch:
    """Row r of the dense, aligned `out` becomes row `index[r]` of `source`, which may have any strides."""
    stride = Argument("source_stride_col", "i64", source.column_stride)
    return _over_rows(target, f"gather_{8 * ITEMSIZE[out.dtype]}bit", source, index, 1, out, [stride], sums=False)


def sum_launch(target: Target, source: Matrix, places: Pointer, top: Value, out: Matrix) -> Launch:
    """Row t of `out` becomes the sum of the rows `places[t, :]` of `source`, which are aligned and whole vectors."""
    arguments = [Argument("out_stride_col", "i64", out.column_stride), Argument("top", "i64", top)]
    return _over_rows(target, f"sum_choices_{source.dtype}_{out.dtype}", source, places, top, out, arguments, sums=True)


def _over_rows(
    target: Target,
    symbol: str,
    source: Matrix,
    index: Pointer,
    reads: Value,
    out: Matrix,
    arguments: list[Argument],
    *,
    sums: bool,
) -> Launch:
    """Each row of `out` takes so many `reads` of a row."""
    itemsize = ITEMSIZE[source.dtype]
    run = FULL_ALIGNMENT // itemsize if target.is_gpu else _CPU_RUN
    if target.is_gpu:
        width_bits = minimum(bit_length((out.columns - 1) // run), 5)
        column_tiles = ceil_div(out.columns, run * 2**width_bits)
        tiles = ceil_div(out.rows, THREADS // 2**width_bits) * column_tiles
        tiling = [Argument("column_tiles", "u32", column_tiles), Argument("width_bits", "i32", width_bits)]
    else:
        tile_rows = ceil_div(_CPU_TILE, maximum(reads * out.columns, 1))
        tiles, tiling = ceil_div(out.rows, tile_rows), [Argument("tile_rows", "i64", tile_rows)]
    placement = (
        Argument("source", "pointer", source.pointer, "const In*"),
        Argument("source_stride_row", "i64", source.row_stride),
        Argument("index", "pointer", index, "const i32*"),
        Argument("out", "pointer", out.pointer, "Out*"),
        Argument("out_stride_row", "i64", out.row_stride),
        Argument("rows", "i64", out.rows),
        Argument("columns", "i64", out.columns),
    )
    return streaming_launch(
        target,
        symbol,
        "support/gather.j2",
        (*placement, *arguments, *tiling),
        tiles=tiles,
        bytes_moved=out.rows * out.columns * (reads + 1) * itemsize,
        when=True,
        sums=sums,
        dtype=source.dtype,
        out_dtype=out.dtype,
        itemsize=itemsize,
        run=run,
    )
