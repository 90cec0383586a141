"""A GEMM with a column-major C is built as the transposed problem, so that families see only a row-major one."""

from collections.abc import Mapping
from dataclasses import replace

from ...contract import Design, Family, Impossible, Request, TileValue
from .terms import transposed_layout


def derive_design(request: Request, family: Family) -> Design:
    if request.layout[2] == "r":
        return family.derive(request)
    if request.form and request.form.gating:
        message = f"a gate needs a row-major C, not layout {request.layout}. `repack: true` takes any output"
        raise Impossible("a gate needs a row-major C", message)
    transposed = replace(request, layout=transposed_layout(request.layout), tile=_transposed_tile(request.tile))
    try:
        return family.derive(transposed)
    except Impossible as error:
        raise _as_written(error, request, family) from None


def tile_as_written(request: Request, design: Design) -> dict[str, TileValue]:
    return dict(design.tile) if request.layout[2] == "r" else _transposed_tile(design.tile)


def _as_written(error: Impossible, request: Request, family: Family) -> Impossible:
    """A fault of the transposed problem in the spec's own keys, if it is one with a row-major C too."""
    try:
        family.derive(replace(request, layout=request.layout[:2] + "r"))
    except Impossible as plain:
        if plain.reason == error.reason:
            return plain
    message = f"as the transposed problem, which a column-major C is, {error.message}"
    return Impossible(error.reason, message, tuple(map(_transposed_key, error.keys)))


def _transposed_key(key: str) -> str:
    """Swaps `m` with `n`, and the endings `_m` with `_n` and `_a` with `_b`."""
    stem, underscore, last = key.rpartition("_")
    return stem + underscore + {"m": "n", "n": "m", "a": "b", "b": "a"}.get(last, last)


def _transposed_tile(tile: Mapping[str, TileValue]) -> dict[str, TileValue]:
    """The tile of the transposed problem. A value such as `4x2` gives sizes along m and n, so it turns round."""
    swapped = {
        _transposed_key(key): "x".join(reversed(value.split("x")))
        if isinstance(value, str) and value.count("x") == 1
        else value
        for key, value in tile.items()
    }
    return {key: swapped[key] for key in (*tile, *swapped) if key in swapped}
