"""The passes round a product whose K is split: adding its partial sums in order, or scaling C before atomic adds."""

from typing import Any

from tilewright.dtypes import ITEMSIZE

from ..contract import Matrix
from ..epilogue import Epilogue, EpilogueTerms
from ..recipe import Argument, Launch, Pointer, Value, bit_length, ceil_div, minimum
from ..targets import Target
from .streaming import THREADS, streaming_launch

_RUN = 4  # columns for a thread
_SUM_BYTES = 4


def reduce_launch(
    target: Target,
    epilogue: Epilogue,
    terms: EpilogueTerms,
    out: Matrix,
    partials: Pointer,
    *,
    batch: Value,
    splits: Any,
    when: Value,
) -> Launch:
    """Adds the dense `partials[split][batch][row][column]` in a fixed order, and applies the epilogue.

    `partials` is aligned to 16 bytes. Integers are added in 64 bits.
    """
    arguments = (
        Argument("partials", "pointer", partials, "const Sum*"),
        Argument("splits", "i32", splits),
        Argument("split_stride", "i64", batch * out.rows * out.columns),
        *epilogue.arguments(terms),
    )
    symbol = f"reduce_{epilogue.dtype}_{epilogue.out_dtype}"
    element_bytes = splits * _SUM_BYTES + ITEMSIZE[out.dtype]
    return _over_output(target, symbol, out, batch, arguments, element_bytes, when, epilogue, splits)


def scale_launch(target: Target, out: Matrix, beta: Any, *, batch: Value, when: Value) -> Launch:
    """Multiplies an f32 or i32 `out` by beta: writes zeros without reading for 0, and is skipped for 1.

    For i32, beta must be 0.
    """
    factor = Argument("beta", "f32", beta)
    symbol, element_bytes = f"scale_{out.dtype}", 2 * ITEMSIZE[out.dtype]
    return _over_output(target, symbol, out, batch, (factor,), element_bytes, when & (beta != 1))


def _over_output(
    target: Target,
    symbol: str,
    out: Matrix,
    batch: Value,
    arguments: tuple[Argument, ...],
    element_bytes: Any,
    when: Value,
    epilogue: Epilogue | None = None,
    splits: Any = 1,
) -> Launch:
    # Threads share a long list of splits, so that each has at most eight and a small output still fills the device.
    slice_bits = minimum(bit_length((splits - 1) // 8), 5)
    width_bits = minimum(bit_length((out.columns - 1) // _RUN), 5, 8 - slice_bits)
    row_tiles = ceil_div(out.rows, THREADS // 2 ** (width_bits + slice_bits))
    column_tiles = ceil_div(out.columns, _RUN * 2**width_bits)
    placement = (
        Argument("out", "pointer", out.pointer, f"{out.dtype}*"),
        Argument("rows", "i64", out.rows),
        Argument("columns", "i64", out.columns),
        Argument("row_stride", "i64", out.row_stride),
        Argument("column_stride", "i64", out.column_stride),
        Argument("batch_stride", "i64", out.batch_stride),
        Argument("row_tiles", "i64", row_tiles),
        Argument("column_tiles", "i64", column_tiles),
        Argument("width_bits", "i32", width_bits),
        Argument("slice_bits", "i32", slice_bits),
    )
    return streaming_launch(
        target,
        symbol,
        "support/split_k.j2",
        (*placement, *arguments),
        tiles=batch * row_tiles * column_tiles,
        bytes_moved=batch * out.rows * out.columns * element_bytes,
        when=when,
        epilogue=epilogue,
        run=_RUN,
    )
