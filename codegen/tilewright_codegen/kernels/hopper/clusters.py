"""How many clusters run at once, and which blocks of one share their loads by default."""

from types import SimpleNamespace

from ...recipe import UNITS, Condition, Parameter, Value, ceil_div, floor, maximum, minimum, where
from ...targets.rates import fitted_rates
from .panels import CORE_LINES, Operand
from .product import Source, TiledProduct
from .tile import MAX_CLUSTER, Tile

_NEVER = 1e40


def cluster_rates(tile: Tile) -> SimpleNamespace:
    return fitted_rates(tile.target, "hopper_clusters")


def clusters_at_once(size: Value, tile: Tile) -> Value:
    """A cluster stays inside one GPC, so past two blocks some multiprocessors go unused."""
    rates = cluster_rates(tile)
    larger = where(size == 3, rates.usable_by_3, where(size % 4 == 0, rates.usable_by_4, rates.usable_by_5))
    return maximum(floor(UNITS * where(size <= 2, 1, larger)) * tile.resident // size, 1)


def can_share(blocks: Value, operand: Operand, tile: Tile) -> Condition:
    """Whether so many blocks can each load a share of the lines of a panel. Only TMA loads for other blocks."""
    if tile.code and operand is tile.b:
        return blocks == 1
    return operand.box_lines % (blocks * CORE_LINES) == 0


def sharing_parameters(
    product: TiledProduct, tile: Tile, grid: tuple[Value, Value, Value], split: Value
) -> tuple[Parameter, Parameter]:
    """`cluster_m` and `cluster_n`, for a grid of rows, columns and batches of tiles.

    Sharing spares L2, but rounds the grid up and can leave multiprocessors idle, which may cost a wave. And a cluster
    loses what neighbours gain by asking for the same lines, so L2's own rate may bound it.
    """
    rows, columns, batches = grid
    rates = cluster_rates(tile)
    busy = tile.step_cycles * tile.resident + rates.step_cycles
    start_cycles = {1: 0, 2: rates.start_cycles_2, 4: rates.start_cycles_4}
    a, b = _load_cycles(product.a, tile.a, rates) * split, _load_cycles(product.b, tile.b, rates) * split
    unmerged = where(split > 1, 0, rates.unmerged_line_cycles)  # blocks that split k are a cluster already

    def cycles(along_m: int, along_n: int) -> Value:
        size = _times(along_m * along_n, split)
        clusters = _groups(rows, along_m) * (_groups(columns, along_n) * batches)
        waves = ceil_div(clusters, clusters_at_once(size, tile))
        possible = can_share(along_m, tile.b, tile) and can_share(along_n, tile.a, tile)
        start = (start_cycles[along_m * along_n] if possible else _NEVER) * (split / product.steps)
        loads = clusters * (_times(along_m, a) + _times(along_n, b))
        step = waves * busy + loads
        if along_m * along_n > 1 and not product.has_windows:
            step = maximum(step, clusters * ((along_m * _lines(tile.a) + along_n * _lines(tile.b)) * unmerged))
        total: Value = step + where(size <= MAX_CLUSTER, start, _NEVER)
        return total

    alone, wide, widest, tall, square, tallest = (
        cycles(*shape) for shape in ((1, 1), (1, 2), (1, 4), (2, 1), (2, 2), (4, 1))
    )
    narrow = minimum(alone, wide)
    one_row, two_rows = minimum(narrow, widest), minimum(tall, square)
    along_m = where(tallest < minimum(one_row, two_rows), 4, where(two_rows < one_row, 2, 1))
    cluster_m = Parameter("cluster_m", along_m, (1, 2, 4))
    in_one_row = where(widest < narrow, 4, where(wide < alone, 2, 1))
    along_n = where(cluster_m.term == 1, in_one_row, where((cluster_m.term == 2) & (square < tall), 2, 1))
    return cluster_m, Parameter("cluster_n", along_n, (1, 2, 4))


def _times(blocks: int, value: Value) -> Value:
    """Each operator that is spared here is spared six times for every instance that selection ranks."""
    return value if blocks == 1 else blocks * value


def _groups(tiles: Value, blocks: int) -> Value:
    return tiles if blocks == 1 else ceil_div(tiles, blocks)


def _lines(operand: Operand) -> int:
    return operand.panels.lines * operand.panels.count * operand.limbs


def _load_cycles(source: Source, operand: Operand, rates: SimpleNamespace) -> Value:
    lines = rates.line_cycles * _lines(operand)
    usual = 1 + rates.gathered * source.windows
    return where(source.straddles(operand.panels), lines * (usual + rates.straddling), lines * usual)
