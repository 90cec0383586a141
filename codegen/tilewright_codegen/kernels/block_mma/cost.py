"""The time that a launch takes, estimated from its tile.

The rates are those of one compute unit, from the table `block_mma` of the target's file. Times are in microseconds.
"""

from dataclasses import dataclass
from types import SimpleNamespace

from tilewright.dtypes import DTYPES, ITEMSIZE, TF32

from ...contract import Request
from ...recipe import UNITS, Value, ceil_div, maximum, minimum, where
from ...targets.rates import fitted_rates
from .product import BlockProduct, BlockView
from .tiling import Tiling


@dataclass(frozen=True)
class CostModel:
    """A unit is kept busy by its blocks, or waits on one block's chain of latencies, or all wait on memory."""

    step_busy: float  # how long one step occupies a unit
    step_alone: float  # how long it takes a block that has the unit to itself
    finish_busy: float
    finish_alone: float
    reading_out: float  # what a beta adds to that
    resident: int
    per_byte: float
    out_bytes: int
    sum_bytes: int
    rates: SimpleNamespace
    breaks_ties: bool

    def time(self, product: BlockProduct, blocks: Value, steps: Value, splits: Value = 1) -> Value:
        rates = self.rates
        on_a_unit, outputs = ceil_div(blocks, UNITS), product.m * product.n * product.batch
        steps = steps * product.mean_depth
        busy = on_a_unit * (steps * self.step_busy + self.finish_busy) + rates.start
        finish = self.finish_alone + where(product.epilogue.beta != 0, self.reading_out, 0)
        waiting = ceil_div(on_a_unit, self.resident) * (steps * self.step_alone + finish)
        memory = (product.input_bytes + outputs * self.out_bytes) * self.per_byte
        if self.breaks_ties:  # of the tiles that wait on memory alike, the least busy is the likeliest to keep up
            memory += busy * 1e-3
        per_partial = self.sum_bytes * rates.partial_write * self.per_byte
        splitting = where(splits > 1, rates.split + splits * outputs * per_partial, 0)
        scattering = where(product.out_is_aligned, 0, outputs * rates.unaligned_store / UNITS)
        bound = maximum(busy, waiting, memory)
        # Memory is idle while the kernel starts. The last term keeps the order of the tiles for which that decides.
        return maximum(bound, memory + rates.start + bound * 1e-3) + (splitting + scattering)


def cost_model(request: Request, view: BlockView, tiling: Tiling, wide: bool) -> CostModel:
    a, b, target = tiling.a, tiling.b, request.target
    rates = fitted_rates(target, "block_mma")
    peak = target.peak[request.arithmetic] * getattr(rates, f"{tiling.atom.kind}_share")
    sums, waves = a.extent * b.extent, tiling.threads // target.wave_size
    multiply = 2e6 * sums * a.depth * target.units / peak
    fragments = (a.fragment_bytes + b.fragment_bytes) * a.slices * tiling.threads
    move = maximum(tiling.stage_bytes / rates.load_rate, (fragments + tiling.stage_bytes) / rates.shared_rate)
    if request.weight and not DTYPES[request.dtype].is_fp8:
        move += b.extent * b.depth * rates.widen / target.unit_lanes
    issue = sum(x.loads * (rates.access + rates.through_registers * (not x.is_async)) for x in (a, b))
    if tiling.is_pipelined:  # it decodes no address in its loop, and a wave hides its own latencies
        busy = maximum(multiply, move) + rates.unhidden_pipelined * minimum(multiply, move) + waves * issue
        alone, in_flight = busy, tiling.stages
    else:
        decode = 0 if view.is_strided else (a.depths + b.depths) * rates.decode
        busy = maximum(multiply, move) + rates.unhidden * minimum(multiply, move) + waves * (issue + decode)
        busy *= (rates.wide if wide else 1) * (rates.over_pixels if request.direction == "backward_weight" else 1)
        alone, in_flight = busy * (1 + rates.lone_wave / waves), tiling.ahead if a.is_async and b.is_async else 1
    turns = sums / (tiling.threads * tiling.shuffle.vector)
    return CostModel(
        step_busy=busy,
        step_alone=max(alone + rates.barrier, rates.load_latency / in_flight),
        finish_busy=sums * rates.finish_sum * max(ITEMSIZE[request.out_dtype] / 2, 1),
        finish_alone=rates.start + turns * rates.finish_turn,
        reading_out=turns * rates.old_out_turn,
        resident=max(1, tiling.resident_blocks),
        per_byte=1e6 / (rates.bandwidth_share * target.bandwidth),
        out_bytes=ITEMSIZE[request.out_dtype],
        sum_bytes=tiling.shuffle.sum_bytes,
        rates=rates,
        breaks_ties=request.arithmetic in (TF32, "f64"),  # the choices for other types were measured as they are
    )
