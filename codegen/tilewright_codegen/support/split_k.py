"""The passes round a product whose K is split: adding its partial sums in order, or scaling C before atomic adds."""

from dataclasses import replace

from tilewright.dtypes import DTYPES, ITEMSIZE

from ..contract import Matrix
from ..epilogue import LIKE_OUT, Epilogue, EpilogueTerms
from ..recipe import (
    BATCH_INVARIANT,
    Argument,
    Condition,
    Launch,
    Pointer,
    Rule,
    Term,
    Value,
    bit_length,
    ceil_div,
    minimum,
)
from ..targets import Target
from .streaming import THREADS, streaming_launch

#: The values of `split_k` that the tuner tries.
SPLITS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256)
_MOST_PARTIAL_BYTES = 2**30


def split_rules(splits: Term, steps: Value, partial_bytes: Value) -> list[Rule]:
    """What a call must meet for its k to be split."""
    return [
        Rule((splits > 1) & (splits <= steps), "split_k is {splits}; k has {steps} steps", splits=splits, steps=steps),
        Rule(~BATCH_INVARIANT, "split_k is {splits}; a batch-invariant call never splits k", splits=splits),
        Rule(
            partial_bytes <= _MOST_PARTIAL_BYTES,
            "split_k = {splits} makes {size} bytes of partial sums; the limit is {limit}",
            splits=splits,
            size=partial_bytes,
            limit=_MOST_PARTIAL_BYTES,
        ),
    ]


def reduce_launch(
    target: Target,
    epilogue: Epilogue,
    terms: EpilogueTerms,
    out: Matrix,
    partials: Pointer,
    *,
    batch: Value,
    splits: Value,
    when: Condition,
) -> Launch:
    """Adds the dense `partials[split][batch][row][column]` in a fixed order, and applies the epilogue.

    `partials` is aligned to 16 bytes. With a gate it has twice the columns of `out`, in acc's own order. Integers are
    added in 64 bits.
    """
    epilogue, terms = _with_strided_operands(epilogue, terms, out)
    sides = 2 if epilogue.gating else 1
    arguments = (
        Argument("partials", "pointer", partials, "const Sum*"),
        Argument("splits", "i32", splits),
        Argument("split_stride", "i64", batch * out.rows * (out.columns * sides)),
        *epilogue.arguments(terms),
    )
    symbol = epilogue.symbol("reduce", epilogue.dtype, epilogue.out_dtype)
    element_bytes = splits * (sides * DTYPES[epilogue.dtype].sum_size) + ITEMSIZE[out.dtype]
    return _over_output(target, symbol, out, batch, arguments, element_bytes, when, epilogue, splits)


def _with_strided_operands(epilogue: Epilogue, terms: EpilogueTerms, out: Matrix) -> tuple[Epilogue, EpilogueTerms]:
    """An operand that lies like `out` is a matrix here, so every operation shares one kernel."""
    if not epilogue.form:
        return epilogue, terms
    operands = tuple(
        replace(operand, batch_stride=out.batch_stride, row_stride=out.row_stride, column_stride=out.column_stride)
        if kind == LIKE_OUT
        else operand
        for operand, kind in zip(terms.operands, epilogue.form.kinds, strict=True)
    )
    form = replace(epilogue.form, kinds=tuple("full" if kind == LIKE_OUT else kind for kind in epilogue.form.kinds))
    return replace(epilogue, form=form), replace(terms, operands=operands)


def scale_launch(target: Target, out: Matrix, beta: Value, *, batch: Value, when: Condition) -> Launch:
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
    element_bytes: Value,
    when: Condition,
    epilogue: Epilogue | None = None,
    splits: Value = 1,
) -> Launch:
    run = 2 if out.dtype == "f64" else 4  # columns for a thread: 16 bytes of sums
    # Threads share a long list of splits, so that each has at most eight and a small output still fills the device.
    slice_bits = minimum(bit_length((splits - 1) // 8), 5)
    width_bits = minimum(bit_length((out.columns - 1) // run), 5, 8 - slice_bits)
    row_tiles = ceil_div(out.rows, THREADS // 2 ** (width_bits + slice_bits))
    column_tiles = ceil_div(out.columns, run * 2**width_bits)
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
        run=run,
    )
