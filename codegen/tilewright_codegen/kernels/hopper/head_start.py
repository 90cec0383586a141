"""What a kernel asks of L2 with its first instructions, long before a tensor map has arrived."""

from ...contract import Matrix
from ...ops.gemm.terms import GemmTerms
from ...recipe import UNITS, Argument, Condition, Value, all_of, ceil_div, maximum, minimum, where
from .panels import Operand
from .scheduler import USUAL_BAND
from .tile import Tile

_BUSY_TILE = 128 * 128  # outputs, from which the tensor cores bound a step
_MOST_BYTES = 2**22  # more hold the first loads up
_MOST_PITCH = 2**32
_MOST_TILES = 2**20  # so that the lanes of a whole grid are counted in 32 bits


def head_start(terms: GemmTerms, tile: Tile, streams_b: Condition) -> tuple[Argument, ...]:
    """The first steps of k of the rows of A and the columns of B that the first round of tiles reads."""
    a, b = terms.a, terms.b
    blocks, down, across = UNITS * tile.resident, ceil_div(a.rows, tile.m), ceil_div(b.columns, tile.n)
    rows = minimum(a.rows, maximum(blocks // across, USUAL_BAND) * tile.m)
    columns = minimum(b.columns, ceil_div(blocks, minimum(down, USUAL_BAND)) * tile.n)
    # The more that memory bounds a kernel, the more steps pay. Others would only delay the first.
    wanted = where(streams_b, 8, 4 if tile.m * tile.n < _BUSY_TILE else 2)
    steps = minimum(wanted, maximum(_MOST_BYTES // ((rows + columns) * tile.depth_bytes), 1))
    depth = where(down * across * terms.batch < _MOST_TILES, minimum(a.columns, steps * tile.k), 0)
    pointers = (
        Argument(f"{name}_head", "pointer", each.pointer, "const u8*") for name, each in {"a": a, "b": b}.items()
    )
    return *pointers, *_lines(a, tile.a, rows, depth), *_lines(b.transposed(), tile.b, columns, depth)


def _lines(matrix: Matrix, operand: Operand, outer: Value, depth: Value) -> list[Argument]:
    """`matrix` has k along its columns."""
    lines, length, stride = (
        (outer, depth, matrix.row_stride) if operand.k_major else (depth, outer, matrix.column_stride)
    )
    size, pitch = length * operand.element_bytes, stride * operand.element_bytes
    fits = all_of(pitch >= 0, pitch < _MOST_PITCH, size > 0)
    values = {"lines": where(fits, lines, 0), "bytes": size, "pitch": where(fits, pitch, 0)}
    return [Argument(f"{operand.name}_head_{name}", "u32", value) for name, value in values.items()]
