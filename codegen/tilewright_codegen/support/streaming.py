"""What the support kernels share: they only move memory, a tile for each block."""

from ..recipe import Argument, Condition, Kernel, Launch, Value, ceil_div, minimum
from ..source import render
from ..targets import Target
from ..targets.rates import fitted_rates

THREADS = 256
_GRID_WIDTH = 2**23  # HIP wants blocks times threads under 2^32


def streaming_launch(
    target: Target,
    symbol: str,
    template: str,
    arguments: tuple[Argument, ...],
    *,
    tiles: Value,
    bytes_moved: Value,
    when: Condition,
    threads: int = THREADS,
    **context: object,
) -> Launch:
    """A launch of `template`. On a GPU, the tiles fill rows of `grid_width` blocks, and it also takes `tiles`."""
    grid: tuple[Value, Value, Value] = (tiles, 1, 1)
    if target.is_gpu:
        grid = (minimum(tiles, _GRID_WIDTH), ceil_div(tiles, _GRID_WIDTH), 1)
        arguments = (*arguments, Argument("tiles", "i64", tiles))
    context |= {
        "symbol": symbol,
        "threads": threads,
        "grid_width": _GRID_WIDTH,
        "dependent_launch": target.dependent_launch,
    }
    rates = fitted_rates(target, "streaming")
    microseconds_a_byte = 1e6 / (target.bandwidth * rates.bandwidth_share)
    return Launch(
        Kernel(symbol, lambda signature: render(template, target.name, signature=signature, **context)),
        arguments,
        grid=grid,
        block=(threads if target.is_gpu else 1, 1, 1),
        attributes={"dependent_launch": 1} if target.dependent_launch else {},
        cost=rates.start + bytes_moved * microseconds_a_byte,
        when=when,
    )
