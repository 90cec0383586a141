"""The depthwise and grouped paths: direct convolutions whose vectors hold the channels of neighbouring groups."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from tilewright.dtypes import ITEMSIZE
from tilewright.problems import FULL_ALIGNMENT

from ...contract import Impossible, Need, Request, TileValue
from ...epilogue import Epilogue, EpilogueTerms
from ...layout import Layout
from ...ops.conv.terms import ConvTerms, Extent, Tensor, merged
from ...ops.conv.view import ConvView
from ...recipe import Launch, Pointer, Rule, Solution, Value, any_of, ceil_div, maximum, minimum, round_up, where
from ...support import copy_launch, with_copies
from .launch import ExactDesign, depth_for, launch, sizes
from .panels import offset_function
from .vectors import LINE_WORDS, VectorUnit

_GROUP_WIDTHS = (4, 8, 16)


@dataclass(frozen=True)
class DepthwiseConv(ExactDesign):
    """An output is a pixel, which sums over taps; or in backward-weight a tap, which sums over pixels.

    A channel meets `turns` features of its group at a time: one on the depthwise path, and four on the grouped one.
    In `nchw`, for rows too short to fill the planar path's vectors, the image is first copied with its groups last.
    """

    request: Request
    view: ConvView
    outputs: int
    channels: int
    depth: int
    turns: int

    @property
    def unit(self) -> VectorUnit:
        return VectorUnit(self.request.target, self.request.dtype)

    @property
    def tile(self) -> Mapping[str, TileValue]:
        return {**{key: self.request.tile[key] for key in ("m", "n", "k", "path")}, "depth": self.depth}

    @property
    def needs(self) -> Mapping[str, Need]:
        return dict.fromkeys("xwy", Need(contiguous=False))

    @property
    def factors(self) -> Layout:
        """From (channel and turn, term of a sum) to what the image is multiplied by."""
        return Layout((self.channels * self.turns, self.depth))

    @property
    def sums(self) -> Layout:
        """From (channel, output). Backward-weight keeps each turn apart."""
        turns = self.turns if self.view.sums_pixels else 1
        return Layout((self.channels * turns, self.outputs))

    @property
    def abreast(self) -> int:
        """Neighbouring outputs that share each load of a factor."""
        return 4 if self.turns == 1 and not self.view.sums_pixels else 3

    @property
    def run(self) -> int:
        """Outputs whose sums wait in L1 for the epilogue."""
        return 4 * self.abreast

    def vectors(self, outputs: int) -> list[int]:
        """The vectors of channels in each variant of the microkernel, for so many outputs."""
        if self.turns > 1:
            return [1] if outputs > 1 else [2, 1]
        return [12 // outputs, 2, 1] if outputs > 1 else [8, 4, 2, 1]

    def solution(self, terms: ConvTerms) -> Solution:
        if self.request.layout != "nchw":
            return self._in_place(terms)
        copy, size, rule, turning = _with_groups_last(self.request, self.view.tensors(terms)["image"], terms.workspace)
        placed = replace(terms, y=copy) if self.view.phased else replace(terms, x=copy)
        return with_copies(self._in_place(placed), [rule], [turning], [], size)

    def _in_place(self, terms: ConvTerms) -> Solution:
        request, view = self.request, self.view
        gemm, width = view.implicit_gemm(terms), terms.c if self.turns > 1 else 1
        channels, phases = terms.g * width, gemm.batch // terms.g
        outputs, products = (gemm.n // width, gemm.k) if self.view.sums_pixels else (gemm.m, gemm.k // width)
        # Wider groups have more factors for each channel, so fewer channels fit.
        spans = ceil_div(channels, maximum(self.channels * self.turns // width // LINE_WORDS, 1) * LINE_WORDS)
        cycles = phases * self._cycles(channels, width, spans, outputs, products)
        if request.layout == "nchw":  # the map is read or written one element at a time
            cycles += self.unit.prices.cycles(strided_element=view.tensors(terms)["map"].elements)
        threads = self.unit.prices.useful_threads(cycles)
        if self.view.sums_pixels:  # few outputs, and each block packs dy again
            spans = round_up(spans, threads)
        span = round_up(ceil_div(channels, spans), LINE_WORDS)
        layers = phases * ceil_div(channels, span)
        run_length = ceil_div(outputs, ceil_div(round_up(layers * ceil_div(outputs, self.outputs), threads), layers))
        if self.view.sums_pixels:  # where a row of taps is cut decides the order of its sums, so the threads must not
            row = minimum(terms.filter[-1], self.outputs)
            run_length = minimum(ceil_div(run_length, row), self.outputs // row) * row
        blocks = layers * ceil_div(outputs, run_length)

        arguments = [
            *sizes(all_channels=channels, all_outputs=outputs, span_length=span, run_length=run_length),
            *gemm.arguments,
        ]
        epilogue, operand_rules = self._across_groups(gemm.epilogue, terms.g, width)
        main = launch(
            request,
            self.unit,
            "depthwise",
            (view.name, f"{self.outputs}x{self.channels}x{self.depth}x{self.turns}"),
            arguments,
            epilogue,
            sum_length=gemm.k,
            blocks=blocks,
            scratch_words=self.factors.span + self.sums.span,
            cycles=cycles / minimum(threads, blocks),
            design=self,
            conv=view,
            offset_function=offset_function,
        )
        return Solution((*self._rules(terms, width), *operand_rules, *gemm.rules), (main,))

    def _across_groups(self, epilogue: EpilogueTerms, groups: Value, width: Value) -> tuple[EpilogueTerms, list[Rule]]:
        """The kernel counts columns through all groups, so one stride must lead through a `column` operand."""
        operands, rules = [], []
        for operand, (_, kind) in zip(epilogue.operands, Epilogue.of(self.request).operands, strict=True):
            stride = operand.batch_stride if self.turns == 1 else operand.column_stride
            operands.append(replace(operand, column_stride=stride))
            if kind == "vector" and self.turns > 1:
                steady = any_of(groups == 1, operand.batch_stride == width * stride)
                rules.append(Rule(steady, "an operand's channels are not evenly spaced from group to group"))
        return replace(epilogue, operands=tuple(operands)), rules

    def _cycles(self, channels: Value, width: Value, spans: Value, outputs: Value, products: Value) -> Value:
        lanes = self.unit.lanes
        vectors = ceil_div(channels, lanes)
        sums = outputs * vectors * width
        return self.unit.prices.cycles(
            **{"direct_multiply_add" if self.turns > 1 else "lone_multiply_add": sums * products},
            direct_sum=sums * ceil_div(products, self.depth),
            ragged_channels=where(channels % lanes != 0, outputs * products * ceil_div(width, self.turns), 0),
            turned_element=(outputs if self.view.sums_pixels else products) * channels * width,
            band_vector=products * vectors * width * (2 if self.view.sums_pixels else 1),
            span_output=outputs * spans * ceil_div(products, self.depth),
            span_term=outputs * spans * products if self.view.sums_pixels else 0,
        )

    def _rules(self, terms: ConvTerms, width: Value) -> tuple[Rule, ...]:
        image, path = self.view.tensors(terms)["image"], self.request.tile["path"]
        widths = _GROUP_WIDTHS if self.turns > 1 else (1,)
        wanted = "a depthwise one has one of each" if self.turns == 1 else "the grouped path takes 4, 8 or 16 of each"
        fits = any_of(*(terms.c == each for each in widths)) & (terms.k == terms.c)
        adjacent = f"{{name}}'s {{axis}} have stride {{stride}}; the {path} path needs them contiguous"
        axes = {"groups": (image.group, width)} | ({"channels": (image.channel, 1)} if self.turns > 1 else {})
        return (
            Rule(fits, f"a group has {{c}} channels and {{k}} filters; {wanted}", c=terms.c, k=terms.k),
            *(
                Rule(
                    (axis.stride == stride) | (axis.size == 1), adjacent, name=image.name, axis=name, stride=axis.stride
                )
                for name, (axis, stride) in axes.items()
            ),
        )


def _with_groups_last(request: Request, image: Tensor, place: Pointer) -> tuple[Tensor, Value, Rule, Launch]:
    """A copy of an image that has one channel in each group, its bytes, its rule, and the launch that makes it."""
    pixels, is_even = merged(image.spatial)
    planes, pitch = [(image.outer.size, image.outer.stride)], round_up(image.group.size, LINE_WORDS)
    matrix = image.as_matrix(pixels, image.group, 0)
    turning = copy_launch(request.target, matrix, planes, place, pitch=pitch, outward=False, when=True)
    extents, elements = [], pitch
    for extent in (*reversed(image.spatial), image.outer):
        extents.append(Extent(extent.size, elements))
        elements = elements * extent.size
    group, outer, spatial = Extent(image.group.size, 1), extents.pop(), tuple(reversed(extents))
    copy = replace(image, pointer=place, group=group, outer=outer, spatial=spatial, align=FULL_ALIGNMENT)
    rule = Rule(is_even, "{name}'s pixels are not evenly spaced, as its copy needs", name=image.name)
    return copy, elements * ITEMSIZE[image.dtype], rule, turning


def derive_depthwise(request: Request) -> DepthwiseConv:
    tile, path = request.tile, request.tile["path"]
    layouts = ("nhwc",) if path == "grouped" else ("nhwc", "nchw")
    if request.layout not in layouts or request.specialization != "default":
        message = f"the {path} path is for convolutions in {' or '.join(layouts)}, as `default`"
        raise Impossible("no such path", message, ("path",))
    turns = _GROUP_WIDTHS[0] if path == "grouped" else 1
    # The factors of the widest groups must fit for one cache line of channels.
    channels = max(round_up(tile["n"], LINE_WORDS), LINE_WORDS * _GROUP_WIDTHS[-1] // turns if turns > 1 else 0)
    view = ConvView.of(replace(request, layout="nhwc"), vector=1, wide=True)
    return DepthwiseConv(request, view, tile["m"], channels, depth_for(request), turns)
