"""The time that a launch takes, from counts of its bytes and instructions. Times are in microseconds."""

from dataclasses import dataclass
from types import SimpleNamespace

from tilewright.dtypes import ITEMSIZE

from ...ops.gemm.terms import GemmTerms
from ...recipe import UNITS, Value, ceil_div, maximum, minimum, tightest, where
from ...targets.rates import fitted_rates
from .product import Product
from .tiling import SUM_BYTES, Tiling

_LOAD_INSTRUCTIONS = 4  # with its bound and its address
_SCALE_INSTRUCTIONS = 4  # for a column's scale and zero


def step_instructions(tiling: Tiling) -> float:
    """What a thread issues in one step."""
    elements = tiling.columns * tiling.slices * tiling.lanes.run
    loads = (tiling.step_loads + tiling.row_loads) * _LOAD_INSTRUCTIONS + tiling.row_loads * tiling.shares_rows
    if not tiling.atom:
        reads = tiling.m * tiling.slices * -(-tiling.lanes.run // 4)
        return loads + reads + elements * (tiling.m + 1 + (tiling.dtype != "f32"))
    row_atoms = tiling.m // tiling.atom_rows
    multiplies = elements * row_atoms / tiling.atom.a[1].size + row_atoms * tiling.pieces * tiling.shares_rows
    widening = tiling.widening.instructions if tiling.widening else 2 - tiling.along_k
    scaling = tiling.spans * (tiling.sums + tiling.columns * _SCALE_INSTRUCTIONS)
    return loads + multiplies + elements / 2 * widening + scaling


def small_time(tiling: Tiling, terms: GemmTerms, grid: tuple[Value, Value, Value]) -> Value:
    """Each step waits for its loads. The busiest unit issues them, and L2 serves every block's."""
    rates, (tiles_n, tiles_m, batch) = fitted_rates(tiling.target, "few_rows_small"), grid
    blocks, steps, itemsize = tiles_n * tiles_m * batch, ceil_div(terms.k, tiling.k), ITEMSIZE[tiling.dtype]
    on_a_unit = ceil_div(blocks, UNITS)
    loads = terms.k * ((tiling.step_loads + tiling.row_loads) * tiling.threads / (tiling.k * tiling.target.wave_size))
    block = rates.block + rates.thread * tiling.threads + rates.load * loads
    block += rates.byte * (tiling.m + tiling.n) * itemsize * terms.k + rates.sum * tiling.waves_k * tiling.m * tiling.n
    moved = batch * itemsize * (terms.k * (terms.m + terms.n) + terms.m * terms.n)
    waiting = ceil_div(on_a_unit, tiling.resident_blocks) * steps * rates.load_latency
    time: Value = (
        rates.start + waiting + on_a_unit * block + moved * (rates.memory_share * 1e6 / tiling.target.bandwidth)
    )
    return time


@dataclass(frozen=True)
class CostModel:
    """The busiest unit computes, loads or waits on latencies; or all of them wait on the cache or on memory."""

    tiling: Tiling

    def time(self, product: Product, blocks: Value, steps: Value, splits: Value) -> Value:
        tiling, target, terms = self.tiling, self.tiling.target, product.terms
        rates, itemsize = fitted_rates(target, "few_rows"), ITEMSIZE[tiling.dtype]
        bits = tiling.code.bits if tiling.code else 8 * itemsize
        step_bytes = tiling.k * (tiling.n * bits / 8 + minimum(product.rows, tiling.m) * itemsize)
        step = maximum(self._computing(rates), step_bytes / rates.load_rate)
        finish = tiling.waves_k * tiling.m * tiling.n * SUM_BYTES / rates.finish_rate

        on_a_unit, bytes_a_us = ceil_div(blocks, UNITS), target.bandwidth / 1e6
        busy = on_a_unit * (steps * step + finish)
        waiting = ceil_div(on_a_unit, tiling.resident_blocks) * (steps * rates.load_latency + finish)
        cache = blocks * steps * step_bytes / (rates.cache_over_memory * bytes_a_us)
        written = terms.n * where(splits > 1, splits * SUM_BYTES, ITEMSIZE[terms.out.dtype])
        moved = product.b_bytes + product.batch * terms.m * (terms.k * itemsize + written)
        memory = moved / (rates.bandwidth_share * bytes_a_us)
        time: Value = rates.start + tightest(busy, waiting, maximum(cache, memory))
        return time

    def _computing(self, rates: SimpleNamespace) -> Value:
        """One step of one block, on a unit of its own."""
        tiling, target = self.tiling, self.tiling.target
        issue = step_instructions(tiling) * tiling.threads / (target.unit_lanes * rates.issues_a_us)
        flops_a_us = target.peak[tiling.dtype] * rates.matrix_share / (1e6 * target.units)
        multiply = 2 * tiling.m * tiling.n * tiling.k / flops_a_us if tiling.atom else 0
        time: Value = maximum(issue, multiply) + rates.unhidden * minimum(issue, multiply)
        return time
