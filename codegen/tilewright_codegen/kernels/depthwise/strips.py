"""Depthwise instances whose threads reuse a strip of pixels for several taps: their rules, launches and cost."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from tilewright.dtypes import ITEMSIZE
from tilewright.problems import ACTIVATIONS

from ...contract import Matrix, Need, Request, TileValue
from ...epilogue import Epilogue
from ...ops.conv.terms import ConvTerms, merged
from ...recipe import (
    UNITS,
    Argument,
    Kernel,
    Launch,
    Rule,
    Signature,
    Solution,
    Value,
    ceil_div,
    divisor_arguments,
    maximum,
    minimum,
    round_up,
    where,
)
from ...source import render
from ...support import reduce_launch
from ...targets.rates import fitted_rates
from .groups import group_rules, groups_as_columns
from .lines import Lines, line_rules
from .strip_tile import THREADS, StripTile

_MOST_STRIPS = 2**29
_MOST_LANES = 32
_MOST_TEAMS = THREADS // _MOST_LANES
_MOST_STAGED_BYTES = 32768
_SECTOR_BYTES = 32


class _Work:
    """A problem's strips, and how a block's threads divide into lanes of groups and slots of strips."""

    def __init__(self, terms: ConvTerms, lines: Lines, shape: StripTile, most_lanes: Value, teams: Value = 1) -> None:
        self.terms, self.lines = terms, lines
        self.line_strips = ceil_div(lines.along.map.size, shape.points * lines.along.phases) * lines.along.phases
        self.strips = terms.n * self.line_strips * lines.across.map.size
        vectors = terms.g // shape.vector
        # Groups side by side: long runs of whole sectors, but shorter where each lane brings many weights.
        run = maximum(minimum(300 // lines.window, 24), 8)
        sector = _SECTOR_BYTES // (shape.vector * ITEMSIZE[terms.x.dtype])
        side_by_side = round_up(ceil_div(vectors, ceil_div(vectors, run)), sector)
        # Groups apart: as many as it takes to fill a block.
        apart = maximum(THREADS // (self.strips * teams), 2 if shape.reduces else 1)
        self.lanes = maximum(minimum(where(lines.channels_last, side_by_side, apart), vectors, most_lanes), 1)
        self.slots, self.group_blocks = THREADS // self.lanes, ceil_div(vectors, self.lanes)


@dataclass(frozen=True)
class StripDesign:
    request: Request
    shape: StripTile

    @property
    def tile(self) -> Mapping[str, TileValue]:
        return {key: getattr(self.shape, key) for key in ("points", "vector", "taps", "stride")} | {"threads": THREADS}

    @property
    def needs(self) -> Mapping[str, Need]:
        return dict.fromkeys("xwy", Need(contiguous=False))

    def solution(self, terms: ConvTerms) -> Solution:
        return self._weights_solution(terms) if self.shape.reduces else self._pixels_solution(terms)

    def _pixels_solution(self, terms: ConvTerms) -> Solution:
        shape, lines = self.shape, Lines.of(terms)
        along, across = lines.along, lines.across
        lane_bytes = 4 * shape.vector * (lines.window + 1)
        work = _Work(terms, lines, shape, minimum(_MOST_STAGED_BYTES // lane_bytes - 1, _MOST_LANES))
        pitch = work.lanes + 1  # so that staging has few bank conflicts
        # With blocks to spare, two strips share the cost of staging the weights.
        steps = where(work.group_blocks * work.strips >= 3 * shape.resident_blocks * UNITS * work.slots, 2, 1)
        counts = {
            "w_stride_group": terms.w.group.stride,
            "w_stride_along": along.taps.stride,
            "w_stride_across": across.taps.stride,
            "phase_bits_along": along.phase_bits,
            "phase_bits_across": across.phase_bits,
            "pitch": pitch,
            "tap_pitch": pitch * along.phases,
        }
        arguments = (
            Argument("w", "pointer", lines.first_weight, "const In*"),
            *self._epilogue.arguments(groups_as_columns(terms.epilogue)),
            *_integers(counts),
            *divisor_arguments("taps_along", along.taps.size),
        )
        pieces = ceil_div(along.taps.size, shape.taps * along.phases) * across.taps.size / across.phases
        blocks, shared = work.group_blocks * ceil_div(work.strips, work.slots * steps), pitch * lane_bytes
        launch = self._launch(work, arguments, blocks, steps, pieces, shared)
        sentence = "its weights take {size} bytes of shared memory; the limit is {most}"
        fits = Rule(shared <= _MOST_STAGED_BYTES, sentence, size=shared, most=_MOST_STAGED_BYTES)
        return Solution((*self._rules(work), fits), (launch,))

    def _weights_solution(self, terms: ConvTerms) -> Solution:
        lines, w = Lines.of(terms), terms.w
        along, across = lines.along, lines.across
        pieces = ceil_div(along.taps.size, self.shape.taps) * across.taps.size
        piece_blocks = ceil_div(pieces, _MOST_TEAMS)
        teams = ceil_div(pieces, piece_blocks)
        work = _Work(terms, lines, self.shape, _MOST_LANES, teams)
        team_size, layer_blocks = work.slots // teams, work.group_blocks * piece_blocks
        filling = self.shape.resident_blocks * UNITS * where(lines.channels_last, 1, 2)
        steps = ceil_div(work.strips, team_size * maximum(filling // layer_blocks, 1))
        layers = maximum(ceil_div(work.strips, team_size * steps), 1)
        counts = {
            "teams": teams,
            "taps_along": along.taps.size,
            "partial_stride_along": where(lines.are_rows, 1, across.taps.size),
            "partial_stride_across": where(lines.are_rows, along.taps.size, 1),
        }
        arguments = (
            Argument("partials", "pointer", terms.workspace, "f32*"),
            *_integers(counts),
            *divisor_arguments("piece_blocks", piece_blocks),
            *divisor_arguments("team_size", team_size),
        )
        launch = self._launch(work, arguments, layer_blocks * layers, steps, 1, 0)
        taps, is_steady = merged(w.spatial)
        out = Matrix(w.name, w.pointer, w.dtype, terms.g, taps.size, w.group.stride, taps.stride, 0, w.align)
        target, partials = self.request.target, terms.workspace
        reduce = reduce_launch(target, self._epilogue, terms.epilogue, out, partials, batch=1, splits=layers, when=True)
        rules = (*self._rules(work), Rule(is_steady, "the taps of out are not evenly spaced"))
        return Solution(rules, (launch, reduce), workspace_bytes=layers * terms.g * taps.size * 4)

    def _launch(
        self,
        work: _Work,
        own_arguments: tuple[Argument, ...],
        blocks: Value,
        steps: Value,
        pieces: Value,
        shared_bytes: Value,
    ) -> Launch:
        """A thread takes `steps` strips, and `pieces` pieces of the filter for each."""
        lines = work.lines
        along, across = lines.along, lines.across
        counts = {
            "groups": work.terms.g,
            "images": work.terms.n,
            "source_length": along.source.size,
            "source_lines": across.source.size,
            "map_length": along.map.size,
            "pad_along": along.pad,
            "pad_across": across.pad,
            "stride_across": across.stride,
            "channels_last": where(lines.channels_last, 1, 0),
            "slots": work.slots,
            "steps": steps,
        }
        for name, tensor in (("source", lines.source), ("map", lines.map)):
            axes = {"group": tensor.group, "image": tensor.outer}
            axes |= {"along": getattr(along, name), "across": getattr(across, name)}
            counts |= {f"{name}_stride_{axis}": extent.stride for axis, extent in axes.items()}
        divisors = {
            "minors": where(lines.channels_last, work.lanes, work.slots),
            "lanes": work.lanes,
            "group_blocks": work.group_blocks,
            "map_lines": across.map.size,
            "strips": work.line_strips,
            "taps_across": across.taps.size,
        }
        arguments = (
            Argument("source", "pointer", lines.source.pointer, "const In*"),
            Argument("map", "pointer", lines.map.pointer, "const In*" if self.shape.reduces else "Out*"),
            *own_arguments,
            *_integers(counts),
            *(each for name, value in divisors.items() for each in divisor_arguments(name, value)),
        )
        return Launch(
            Kernel(self._symbol, self._render),
            arguments,
            grid=(blocks, 1, 1),
            block=(THREADS, 1, 1),
            shared_bytes=shared_bytes,
            attributes={"dependent_launch": 1} if self.request.target.dependent_launch else {},
            cost=self._time(work, blocks, steps, pieces),
        )

    def _rules(self, work: _Work) -> Iterator[Rule]:
        yield from group_rules(work.terms, self.shape.vector)
        yield from line_rules(work.terms)
        stride, wanted = work.lines.along.stride, self.shape.stride
        sentence = "the stride along a strip is {stride}; it takes only {wanted}"
        yield Rule(stride == wanted, sentence, stride=stride, wanted=wanted)
        sentence = "a group has {strips} strips; the limit is {most}"
        yield Rule(work.strips <= _MOST_STRIPS, sentence, strips=work.strips, most=_MOST_STRIPS)

    def _time(self, work: _Work, blocks: Value, steps: Value, pieces: Value) -> Value:
        """Microseconds: issuing instructions and moving the bytes, which overlap for the most part."""
        target, shape, size = self.request.target, self.shape, ITEMSIZE[self.request.dtype]
        rates = fitted_rates(target, "depthwise_strips")
        instruction = 2e6 * THREADS * target.units / (rates.peak_share * target.peak["f32"])  # of a whole block
        pixel = 3 + (shape.vector if size < 4 else 0)
        piece = 25 + shape.span * pixel + shape.taps * (4 + shape.points * shape.vector)
        step = pieces * piece + 100 + shape.points * pixel
        issuing = ceil_div(blocks, UNITS) * (100 + steps * step) * instruction
        per_element = size * 1e6 / (rates.bandwidth_share * target.bandwidth)
        moving = (work.terms.x.elements + work.terms.y.elements) * per_element
        if not shape.reduces:  # where lanes run along a line, each store fills only a part of its sectors
            moving *= where(work.lines.are_rows & ~work.lines.channels_last, shape.points / 3, 1)
        time: Value = rates.start + maximum(issuing, moving) + rates.unhidden * minimum(issuing, moving)
        return time

    @property
    def _epilogue(self) -> Epilogue:
        return Epilogue.of(self.request)

    @property
    def _symbol(self) -> str:
        """Forward and backward-data share a kernel."""
        request, shape = self.request, self.shape
        kind = f"weights_{request.dtype}" if self.shape.reduces else f"pixels_{request.dtype}_{request.out_dtype}"
        return self._epilogue.symbol(
            "depthwise_strip", kind, f"p{shape.points}_v{shape.vector}_t{shape.taps}_s{shape.stride}"
        )

    def _render(self, signature: Signature) -> str:
        return render(
            f"depthwise/strip_{'weights' if self.shape.reduces else 'pixels'}.j2",
            self.request.target.name,
            symbol=self._symbol,
            signature=signature,
            tile=self.tile,
            dtype=self.request.dtype,
            epilogue=self._epilogue,
            occupancy=self.shape.resident_blocks if self.request.target.kind == "cuda" else 1,
            relu=ACTIVATIONS.index("relu"),
            dependent_launch=self.request.target.dependent_launch,
        )


def _integers(values: Mapping[str, Value]) -> Iterator[Argument]:
    return (Argument(name, "i32", value) for name, value in values.items())
