"""The planar path: a direct convolution for narrow groups, whose vectors hold neighbouring pixels of a row."""

from collections.abc import Mapping
from dataclasses import dataclass

from ...contract import Impossible, Need, Request, TileValue
from ...ops.conv.terms import SPATIAL, ConvTerms
from ...ops.conv.view import ConvView
from ...recipe import Rule, Solution, Value, ceil_div, maximum, minimum, round_up, where
from .launch import ExactDesign, launch, sizes
from .vectors import LINE_WORDS, VectorUnit

_IMAGE_SHARE_OF_L2 = 0.25
_MOST_IMAGE_WORDS = 2**20
_BLOCK_SUMS = 2**15  # enough to repay listing a band, and few enough that the phases of a stride meet in L2


@dataclass(frozen=True, eq=False)
class _Bands:
    """How the map of one plane is cut. It never depends on the threads, since backward-weight's bits follow it."""

    rows: Value
    columns: Value
    count: Value
    pitch: Value
    packed_rows: Value  # of the image, over all copies


@dataclass(frozen=True)
class PlanarConv(ExactDesign):
    """A group has at most `features` outputs and a filter of `window` elements; a band has at most `pixels`."""

    request: Request
    view: ConvView
    unit: VectorUnit
    features: int
    pixels: int
    window: int

    @property
    def tile(self) -> Mapping[str, TileValue]:
        return {**{axis: self.request.tile[axis] for axis in "mnk"}, "path": "planar"}

    @property
    def needs(self) -> Mapping[str, Need]:
        return dict.fromkeys("xwy", Need(contiguous=False))

    @property
    def register_tile(self) -> tuple[int, int]:
        """Features, and places in the image, whose sums fill three quarters of the registers."""
        return self.unit.target.vector_registers // 8, 6

    @property
    def lone_places(self) -> int:
        """For a single feature: enough to hide a multiply-add's latency. Nine taps are a whole 3x3 filter."""
        return 9 if self.view.sums_pixels else 8

    @property
    def stack(self) -> int:
        """Rows of a single feature that fit 16 registers, beside a column of up to seven taps."""
        return 7

    @property
    def piece_sizes(self) -> list[int]:
        """The widths in which a row is copied, so that short rows get vectors too."""
        return [size for size in (16, 8, 4) if size <= self.unit.lanes]

    def solution(self, terms: ConvTerms) -> Solution:
        request, gemm = self.request, self.view.implicit_gemm(terms)
        given = {argument.name: argument.number for argument in gemm.arguments if argument.type != "pointer"}
        features, window = gemm.m, gemm.n if self.view.sums_pixels else gemm.k
        bands, phases = self._bands(given), gemm.batch // terms.g
        image_words = round_up(bands.packed_rows * bands.pitch + self.unit.lanes, LINE_WORDS)
        cycles = phases * bands.count * self._band_cycles(terms, given, bands, window)
        threads = self.unit.prices.useful_threads(cycles)

        if self.view.sums_pixels:
            planes, plane_sums = terms.g, features * window
        else:
            planes, plane_sums = terms.g * terms.n, phases * features * bands.rows * bands.columns
        layers = 1 if self.view.sums_pixels else bands.count
        runs = ceil_div(round_up(layers * ceil_div(planes * plane_sums, _BLOCK_SUMS), threads), layers)
        run_length = ceil_div(planes, runs)
        blocks = layers * ceil_div(planes, run_length)
        rest = run_length * plane_sums + LINE_WORDS if self.view.sums_pixels else self.register_tile[0] * self.window

        arguments = [
            *sizes(planes=planes, run_length=run_length, phases=phases, image_words=image_words),
            *sizes(bands=bands.count, band_rows=bands.rows, band_cols=bands.columns),
            *gemm.arguments,
        ]
        main = launch(
            request,
            self.unit,
            "planar",
            (self.view.name, f"{self.pixels}x{self.window}"),
            arguments,
            gemm.epilogue,
            sum_length=gemm.k,
            blocks=blocks,
            scratch_words=image_words + self.register_tile[0] * self.pixels + rest,
            cycles=cycles / minimum(threads, blocks),
            design=self,
            conv=self.view,
        )
        limit = "{what} {count}; the planar path takes {most}"
        rules = (
            Rule(features <= self.features, limit, what="a group's outputs are", count=features, most=self.features),
            Rule(window <= self.window, limit, what="a filter's elements are", count=window, most=self.window),
            Rule(
                image_words <= _MOST_IMAGE_WORDS,
                limit,
                what="the elements that a band of rows reads are",
                count=image_words,
                most=_MOST_IMAGE_WORDS,
            ),
        )
        return Solution((*rules, *gemm.rules), (main,))

    def _bands(self, given: Mapping[str, Value]) -> _Bands:
        """`given` are the view's arguments. In backward-data they describe the largest phase of the stride."""
        slices, height, width = (maximum(given[f"pixels_{axis}"], 1) for axis in SPATIAL)
        lanes, phased = self.unit.lanes, self.view.phased
        step_h, step_w = (1 if phased else given[f"stride_{axis}"] for axis in "hw")
        dilation_h, dilation_w = (given[f"{'image_step' if phased else 'dilation'}_{axis}"] for axis in "hw")
        reach_h, reach_w = (given["taps_h"] - 1) * dilation_h, (given["taps_w"] - 1) // step_w * dilation_w
        copies = given["channels"] * given["taps_d"] * minimum(step_w, given["taps_w"])
        words = int(_IMAGE_SHARE_OF_L2 * self.unit.target.l2_bytes) // self.unit.word_bytes // maximum(copies, 1)
        across = ceil_div(width, minimum(self.pixels, round_up(words // (reach_h + 1) + 1, lanes)))
        columns = minimum(width, round_up(ceil_div(width, across), lanes))
        pitch = round_up(columns + reach_w, lanes)
        most_rows = maximum(1, minimum(self.pixels // round_up(columns, lanes), words // (pitch * step_h)))
        stack = 1 if self.view.sums_pixels else minimum(self.stack, most_rows)
        rows = minimum(height, round_up(ceil_div(height, ceil_div(height, most_rows // stack * stack)), stack))
        count = slices * ceil_div(height, rows) * ceil_div(width, columns)
        return _Bands(rows, columns, count, pitch, copies * ((rows - 1) * step_h + reach_h + 1))

    def _band_cycles(self, terms: ConvTerms, given: Mapping[str, Value], bands: _Bands, window: Value) -> Value:
        """One band of one phase of the stride, over all planes."""
        features, row_vectors = given["features"], ceil_div(bands.columns, self.unit.lanes)
        vectors, stride = bands.rows * row_vectors, terms.stride[-1]
        places, steps = (window, vectors) if self.view.sums_pixels else (vectors, window)
        lone = features % self.register_tile[0]
        image_step = given["image_stride_w"] * (1 if self.view.phased else stride)
        map_step = given["map_stride_w"] * (stride if self.view.phased else 1)
        is_gathered = ((image_step != 1) & (image_step != 2)) | (bands.columns < self.piece_sizes[-1])
        plane = self.unit.prices.cycles(
            plane=1,
            direct_multiply_add=(features - lone) * round_up(places, self.register_tile[1]) * steps,
            lone_multiply_add=lone * round_up(places, self.lone_places) * steps,
            direct_sum=features * places * (3 if self.view.sums_pixels else 1),
            band_row=bands.packed_rows + 4 * features,
            band_vector=bands.packed_rows * row_vectors,
            strided_element=where(is_gathered, bands.packed_rows * bands.columns * _spread(image_step), 0)
            + where(map_step == 1, 0, features * bands.rows * bands.columns * _spread(map_step)),
            filter_element=features * window,
        )
        planes: Value = terms.n * terms.g
        return planes * plane + self.unit.prices.cycles(band_term=window + vectors + 8)


def _spread(step: Value) -> Value:
    """Elements cost more the fewer of them share a cache line."""
    distance: Value = minimum(maximum(step, -step), LINE_WORDS)
    return 1 + distance / 8


def derive_planar(request: Request) -> PlanarConv:
    if (request.layout, request.specialization) != ("nchw", "default"):
        raise Impossible("no such path", "the planar path is for convolutions in nchw, as `default`", ("path",))
    if "depth" in request.tile:
        raise Impossible("key of another path", "the planar path packs a whole filter at a time, and has no depth")
    view, tile = ConvView.of(request, vector=1, wide=True), request.tile
    unit = VectorUnit(request.target, request.dtype)
    return PlanarConv(request, view, unit, tile["m"], round_up(tile["n"], LINE_WORDS), tile["k"])
