"""The time that a launch takes, estimated from its tile.

The rates are those of one compute unit, fitted to a sweep of tiles on an H100. Other targets borrow them, and bring
their own peak rates, bandwidth and occupancy. Times are in microseconds.
"""

from dataclasses import dataclass
from typing import Any

from tilewright.dtypes import ITEMSIZE

from ...contract import Request
from ...recipe import UNITS, ceil_div, maximum, where
from .product import Product
from .shuffle import SUM_BYTES
from .tiling import Tiling

_SHARE_OF_PEAK = {"mma": 1.11, "mfma": 1.0, "wmma": 1.0, "fma": 0.9}  # before moving the operands slows it down
_SHARE_OF_BANDWIDTH = 0.75
_LOAD_RATE, _SHARED_RATE = 100e3, 358e3  # bytes a microsecond
_UNHIDDEN = 0.32  # the part of the shorter of multiplying and moving that the longer does not hide
_ACCESS, _THROUGH_REGISTERS, _DECODE = 0.0019, 0.0022, 0.005  # for each that a wave issues
_LOAD_LATENCY, _BARRIER = 0.74, 0.096
_LONE_WAVE = 0.475  # what a wave loses with no other to hide its latencies
_FINISH_SUM, _FINISH_TURN = 1.13e-4, 0.098
_UNALIGNED_STORE = 4e-4  # for each element of an output that takes no whole vectors
_WIDE = 1.2  # what 64-bit offsets, and the registers that they take, do to a step
_OVER_PIXELS = 1.4  # what summing over pixels does to it: each step finds and tests new ones
_START = 2.1
_SPLIT, _PARTIAL_WRITE = 1.8, 0.5  # the latter against a byte of an operand


@dataclass(frozen=True)
class CostModel:
    """A unit is kept busy by its blocks, or waits on one block's chain of latencies, or all wait on memory."""

    step_busy: float  # how long one step occupies a unit
    step_alone: float  # how long it takes a block that has the unit to itself
    finish_busy: float
    finish_alone: float
    resident: int
    per_byte: float
    out_bytes: int

    def time(self, product: Product, blocks: Any, steps: Any, splits: Any = 1) -> Any:
        on_a_unit, outputs = ceil_div(blocks, UNITS), product.m * product.n * product.batch
        steps = steps * product.mean_depth
        busy = on_a_unit * (steps * self.step_busy + self.finish_busy) + _START
        waiting = ceil_div(on_a_unit, self.resident) * (steps * self.step_alone + self.finish_alone)
        memory = (product.input_bytes + outputs * self.out_bytes) * self.per_byte
        splitting = where(splits > 1, _SPLIT + splits * outputs * (SUM_BYTES * _PARTIAL_WRITE * self.per_byte), 0)
        scattering = where(product.out_is_aligned, 0, outputs * _UNALIGNED_STORE / UNITS)
        return maximum(busy, waiting, memory) + (splitting + scattering)


def cost_model(request: Request, tiling: Tiling, wide: bool) -> CostModel:
    a, b, target = tiling.a, tiling.b, request.target
    sums, waves = a.extent * b.extent, tiling.threads // target.wave_size
    multiply = 2e6 * sums * a.depth * target.units / (target.peak[request.dtype] * _SHARE_OF_PEAK[tiling.atom.kind])
    fragments = (a.fragment_bytes + b.fragment_bytes) * a.slices * tiling.threads
    move = max(tiling.stage_bytes / _LOAD_RATE, (fragments + tiling.stage_bytes) / _SHARED_RATE)
    issue = sum(x.outers * x.depths * (_ACCESS + _THROUGH_REGISTERS * (not x.is_async)) for x in (a, b))
    decode = (a.depths + b.depths) * _DECODE if request.op == "conv" else 0
    busy = max(multiply, move) + _UNHIDDEN * min(multiply, move) + waves * (issue + decode)
    busy *= (_WIDE if wide else 1) * (_OVER_PIXELS if request.direction == "backward_weight" else 1)
    in_flight = tiling.ahead if a.is_async and b.is_async else 1
    return CostModel(
        step_busy=busy,
        step_alone=max(busy * (1 + _LONE_WAVE / waves) + _BARRIER, _LOAD_LATENCY / in_flight),
        finish_busy=sums * _FINISH_SUM,
        finish_alone=_START + sums / (tiling.threads * tiling.shuffle.vector) * _FINISH_TURN,
        resident=max(1, tiling.resident_blocks),
        per_byte=1e6 / (_SHARE_OF_BANDWIDTH * target.bandwidth),
        out_bytes=ITEMSIZE[request.out_dtype],
    )
