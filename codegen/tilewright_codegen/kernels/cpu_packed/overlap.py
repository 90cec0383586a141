"""The overlapped path: backward-data of few channels, as a GEMM and an overlap-add.

The packed path gives each phase of the stride a GEMM with a column for each channel, which few channels leave almost
empty. Here one GEMM gives each pixel of dy its whole window of dx, in the workspace, and a second kernel adds the
windows up.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from tilewright.dtypes import DTYPES
from tilewright.problems import FULL_ALIGNMENT

from ...contract import Impossible, Matrix, Need, Request, TileValue
from ...epilogue import EpilogueTerms
from ...ops.conv.terms import SPATIAL, ConvTerms, merged
from ...ops.gemm.needs import meet_needs
from ...ops.gemm.terms import GemmTerms
from ...recipe import Argument, Launch, Rule, Solution, Value, ceil_div, minimum, where
from .launch import launch, sizes
from .packed import PackedGemm, derive_packed
from .vectors import VectorUnit

_MOST_WORKSPACE_BYTES = 2**28
_SEGMENT = 4096  # sums of one row of dx that are added up at a time


@dataclass(frozen=True)
class OverlappedConv:
    """A line is one row of dx: with channels first, of one channel. A window has a run of neighbours in each line."""

    request: Request
    gemm: PackedGemm

    @property
    def tile(self) -> Mapping[str, TileValue]:
        return {
            **{axis: self.request.tile[axis] for axis in "mnk"},
            "path": "overlapped",
            "depth": self.gemm.panels.depth,
        }

    @property
    def needs(self) -> Mapping[str, Need]:
        return {"x": Need(), "w": Need(contiguous=False), "y": Need(contiguous=False)}

    @property
    def channels_first(self) -> bool:
        return self.request.layout == "nchw"

    def solution(self, terms: ConvTerms) -> Solution:
        y, w, sum_type = terms.y, terms.w, self.gemm.request.out_dtype
        pixels, pixels_are_even = merged(y.spatial if self.channels_first else (y.outer, *y.spatial))
        window, window_is_even = merged((w.channel, *w.spatial) if self.channels_first else (*w.spatial, w.channel))
        images = terms.n if self.channels_first else 1
        a, b = y.as_matrix(pixels, y.channel, y.outer.stride), w.as_matrix(w.outer, window, 0)
        image_words = pixels.size * window.size
        windows = Matrix(
            "windows", terms.workspace, sum_type, pixels.size, window.size, window.size, 1, image_words, FULL_ALIGNMENT
        )
        product = GemmTerms(pixels.size, window.size, terms.k, images, a, b, windows, EpilogueTerms())
        first = meet_needs(self.gemm.request, product, self.gemm.request.layout, self.gemm.needs, self.gemm.solution)

        size, most = images * image_words * DTYPES[sum_type].size, _MOST_WORKSPACE_BYTES
        too_wide = "dx has {c} channels; the overlapped path takes {most}"
        rules = (
            Rule(terms.g == 1, "the overlapped path takes one group, not {g}", g=terms.g),
            Rule(terms.c <= _SEGMENT, too_wide, c=terms.c, most=_SEGMENT),
            Rule(pixels_are_even, "{name}'s pixels are not evenly spaced, as a GEMM needs", name=y.name),
            Rule(window_is_even, "a filter's elements are not evenly spaced, as a GEMM needs"),
            Rule(size <= most, "its windows would take {size} bytes of workspace, over {most}", size=size, most=most),
        )
        launches = *first.launches, self._overlap_add(terms, size)
        return Solution((*rules, *first.rules), launches, workspace_bytes=size, main=len(first.launches))

    def _overlap_add(self, terms: ConvTerms, windows_bytes: Value) -> Launch:
        unit, x = VectorUnit(self.request.target, self.gemm.request.out_dtype), terms.x
        planes, abreast = (terms.c, 1) if self.channels_first else (1, terms.c)
        segment_pixels = _SEGMENT // abreast
        segments = terms.n * planes * terms.image[0] * terms.image[1] * ceil_div(terms.image[2], segment_pixels)
        run = abreast * where(terms.dilation[2] == 1, terms.filter[2], 1)
        runs = windows_bytes / unit.word_bytes / run
        cycles = unit.prices.cycles(
            gathered_run=runs,
            copy_vector=runs * run / unit.lanes,
            far_byte=2 * unit.prices.far_share(windows_bytes) * windows_bytes,
            span_output=segments * (1 + math.prod(terms.filter[:2]) / 4),
            output_vector=x.elements / minimum(unit.lanes, terms.image[2] if self.channels_first else terms.c),
        )
        blocks = minimum(unit.prices.useful_threads(cycles), segments)
        arguments = [
            Argument("windows", "pointer", terms.workspace, "const Sum*"),
            Argument("out", "pointer", x.pointer, "Out*"),
            *sizes(out_stride_n=x.outer.stride, out_stride_c=x.channel.stride, channels=terms.c),
            *sizes(segment_pixels=segment_pixels, segments=segments, run_length=ceil_div(segments, blocks)),
        ]
        for axis, letter in enumerate(SPATIAL):
            values = {
                key: getattr(terms, key)[axis] for key in ("image", "output", "filter", "stride", "dilation", "pad")
            }
            values["out_stride"] = x.spatial[axis].stride
            arguments += sizes(**{f"{key}_{letter}": value for key, value in values.items()})
        return launch(
            self.request,
            unit,
            "overlap_add",
            (self.request.layout,),
            arguments,
            terms.epilogue.transposed() if self.channels_first else terms.epilogue,
            sum_length=0,
            blocks=blocks,
            scratch_words=_SEGMENT,
            cycles=cycles / blocks,
            channels_first=self.channels_first,
        )


def derive_overlapped(request: Request) -> OverlappedConv:
    if (request.direction, request.specialization) != ("backward_data", "default") or request.layout == "gnhwc":
        raise Impossible(
            "no such path", "the overlapped path is for backward_data in nchw or nhwc, as `default`", ("path",)
        )
    if DTYPES[request.dtype].is_integer:
        raise Impossible("no such type", "the overlapped path is for floats", ("path",))
    gemm = replace(
        request,
        op="gemm",
        layout="crr" if request.layout == "nchw" else "rrr",
        out_dtype=DTYPES[request.dtype].sum_type,
        specialization="mnk_padding",
        direction="forward",
        form=None,
        repack=False,
    )
    return OverlappedConv(request, derive_packed(gemm))
