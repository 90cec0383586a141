"""The time of a launch, by a model whose fitted rates are the table `hopper` of the target's file."""

from types import SimpleNamespace

from ...recipe import UNITS, Value, maximum, minimum, tightest, where
from ...targets.rates import fitted_rates
from .fetching import Fetch
from .panels import LINE_BYTES, Operand
from .product import Source, TiledProduct
from .schedule import Schedule
from .tile import SUM_BYTES, Tile

_SECTOR_BYTES = 32


def estimate_us(product: TiledProduct, tile: Tile, schedule: Schedule, fetch: Fetch | None, *, sliced: bool) -> Value:
    rates = fitted_rates(tile.target, "hopper")
    at_once = schedule.tiles * schedule.cluster_size / schedule.waves
    main_loop = schedule.most_steps * _step_us(product, tile, schedule, at_once, rates)

    out_bytes = tile.m * tile.n // tile.sums_a_result * tile.out_bytes
    slow_stores = where(product.tma_out, 0, rates.ordinary_store_us_a_byte) * out_bytes
    storing = (rates.store_us_a_byte * out_bytes + slow_stores) * tile.resident  # Neighbours take turns.
    finish = (rates.tile_us + rates.chunk_us * tile.chunks) + storing
    last_stores = rates.last_store_us_a_byte * out_bytes + slow_stores
    if tile.epilogue.form:
        evaluating = _formula_us(tile, fetch, rates)
        # `hidden_finish` counts a lone consumer's slowness already.
        finish += evaluating / 2 if tile.pingpong else evaluating
        last_stores += evaluating
    # One formula for both kinds of tile, so that their instances share a recipe.
    further_tile = maximum(main_loop + finish * (1 - tile.pingpong), finish * rates.hidden_finish * tile.pingpong)
    sent = rates.split_us_a_byte * tile.m * tile.n * SUM_BYTES / schedule.split
    exchange = (schedule.split - 1) * (rates.split_us + sent)
    work = (main_loop + schedule.waves * exchange) + (schedule.waves - 1) * further_tile

    fixed = (
        (rates.launch_us + rates.sliced_us * sliced)
        + where(schedule.cluster_size > 1, rates.cluster_us, 0)
        + last_stores / schedule.split
    )
    total: Value = (fixed + _memory_us(product, tile, rates)) + work
    return total


def _step_us(product: TiledProduct, tile: Tile, schedule: Schedule, at_once: Value, rates: SimpleNamespace) -> Value:
    """One step of one block, bound by the tensor cores, by L2, or by how many loads are in flight."""
    extra = rates.thin_tile * (128 / tile.m + 128 / tile.n) + rates.lone_consumer * (tile.consumers == 1)
    multiplying = tile.step_cycles * (1 + extra + rates.promotion * tile.promotes) / rates.cycles_a_us
    if tile.converts:
        multiplying = _converting_us(tile)

    unmerged = 0 if product.has_windows else where(schedule.cluster_size > 1, rates.cluster_load, 0)

    def requested(source: Source, operand: Operand, sharers: Value) -> Value:
        panels, size = operand.panels, operand.panels.bytes * operand.limbs
        usual = 1 + rates.short_line_load * (LINE_BYTES / panels.line_bytes - 1) + rates.im2col_load * source.windows
        misaligned = rates.straddling_load + where(source.pitch % _SECTOR_BYTES == 0, 0, rates.off_sector_load)
        each: Value = (
            (usual + where(source.straddles(panels), misaligned, 0) + unmerged) * (size / rates.l2_bytes_a_us) / sharers
        )
        return each

    a = requested(product.a, tile.a, schedule.cluster_n)
    b = requested(product.b, tile.b, schedule.cluster_m)
    waiting = rates.load_latency_us / (tile.stages - 1) + rates.step_us
    neighbours = minimum(maximum(at_once * (2 / UNITS), 1), tile.resident)
    return tightest(multiplying * neighbours, waiting, (a + b) * at_once)


def _converting_us(tile: Tile) -> Value:
    """One step, where the consumers convert the left operand. One does that while another's products run."""
    rates = fitted_rates(tile.target, f"hopper_{tile.extension}")
    multiplying = tile.step_cycles / rates.cycles_a_us
    converting = tile.left.extent * tile.k * rates.element_us + rates.step_us
    alone = (multiplying + converting) * rates.lone_consumer * (tile.consumers * tile.resident == 1)
    step: Value = (multiplying**rates.overlap + converting**rates.overlap) ** (1 / rates.overlap) + alone
    return step


def _formula_us(tile: Tile, fetch: Fetch | None, rates: SimpleNamespace) -> Value:
    """What a formula adds to one tile. The consumers that share it work side by side."""
    each_result: Value = rates.gate_us if tile.epilogue.gating else rates.formula_us
    waits: Value = 0
    if fetch:
        gathered = _full_operands(tile) - where(fetch.applies, 1, 0)
        each_result += gathered * rates.gather_us
        waits = where(fetch.applies, (tile.chunks - 1) // tile.slots, tile.chunks) * rates.operand_latency_us
    total: Value = tile.chunks * (rates.formula_chunk_us + tile.results * each_result) + waits
    return total


def _full_operands(tile: Tile) -> int:
    return sum(each.kind == "full" for each in tile.epilogue.operands)


def _memory_us(product: TiledProduct, tile: Tile, rates: SimpleNamespace) -> Value:
    pitch = product.out.row_stride * tile.out_bytes
    off_line = where(pitch % LINE_BYTES == 0, 0, rates.off_line_rows)
    weight = rates.written * (1 + off_line + where(pitch % _SECTOR_BYTES == 0, 0, rates.off_sector_rows))
    if tile.fetched is not None:
        weight += rates.operand_read * _full_operands(tile)
    written = product.batch * product.m * product.n * (tile.out_bytes / tile.sums_a_result) * weight
    moving: Value = (product.a.total_bytes + product.b.total_bytes + written) / rates.memory_bytes_a_us
    return moving
