"""The time of a launch in microseconds, by a model whose rates are the table `patch_mma` of the target's file."""

from tilewright.dtypes import ITEMSIZE

from ...recipe import UNITS, Value, ceil_div, where
from ...targets.rates import fitted_rates
from .geometry import Geometry
from .tiling import ELEMENT_BYTES, Tiling


def estimate_us(tiling: Tiling, geometry: Geometry) -> Value:
    """The busiest unit works, or waits on latencies; or all of them wait on memory."""
    target, atom, source, result = tiling.target, tiling.atom, geometry.source, geometry.result
    rates = fitted_rates(target, "patch_mma")
    depth, rows = tiling.slice_pieces * tiling.piece, tiling.filter_atoms * atom.m
    columns = tiling.groups * tiling.pixels
    multiplying = 2e6 * depth * rows * columns * target.units / (target.peak[source.dtype] * rates.matrix_share)
    reading = depth * (columns + rows * tiling.waves) * ELEMENT_BYTES / rates.shared_rate
    each_piece = rates.piece + where(geometry.has_vectors, 0, rates.gathered_element * tiling.piece)
    fetching = tiling.waves * tiling.run_pieces * tiling.filter_atoms * rates.filter_piece
    patch = geometry.points * tiling.planes * each_piece + geometry.slices * (multiplying + reading + fetching)
    each_output = rates.output + where(result.channel.stride == 1, 0, rates.scattered_output)
    block = geometry.patches * patch + columns * tiling.filters * each_output + tiling.waves * rates.wave

    on_a_unit = ceil_div(geometry.blocks, UNITS)
    alone = geometry.patches * (rates.patch_latency + geometry.slices * rates.slice_latency) + block
    waiting = ceil_div(on_a_unit, tiling.resident_blocks) * alone
    moved = source.elements * ELEMENT_BYTES + result.elements * ITEMSIZE[result.dtype]
    memory, power = moved * (1e6 / (rates.bandwidth_share * target.bandwidth)), rates.overlap
    time: Value = rates.start + ((on_a_unit * block) ** power + waiting**power + memory**power) ** (1 / power)
    return time
