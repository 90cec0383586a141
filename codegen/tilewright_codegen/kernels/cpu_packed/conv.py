"""Convolution on the packed path: the panels are filled through the implicit GEMM's view."""

from collections.abc import Mapping
from dataclasses import dataclass

from ...contract import Need, Request, TileValue
from ...ops.conv.terms import ConvTerms, Extent, Tensor, result_of
from ...ops.conv.view import ConvView
from ...recipe import Solution, Value, ceil_div, maximum, where
from .launch import ExactDesign, sizes
from .packed import derive_panels, packed_launch, packed_tile
from .panels import Panels
from .sharing import share


@dataclass(frozen=True)
class PackedConv(ExactDesign):
    request: Request
    view: ConvView
    panels: Panels

    @property
    def tile(self) -> Mapping[str, TileValue]:
        return packed_tile(self.request, self.panels)

    @property
    def needs(self) -> Mapping[str, Need]:
        """None, unless the spec asks for aligned channels: a gather takes any strides, at a cost."""
        vector, anyhow = self.request.tile.get("vector", 1), Need(contiguous=False)
        is_aligned = vector > 1 and not self.view.channels_first and self.request.specialization != "odd_c"
        return dict.fromkeys("xwy", Need(vector) if is_aligned else anyhow) | {result_of(self.view.direction): anyhow}

    @property
    def packs_windows(self) -> bool:
        return _has_windows(self.view)

    def solution(self, terms: ConvTerms) -> Solution:
        request, view = self.request, self.view
        gemm = view.implicit_gemm(terms)
        tensors = view.tensors(terms)
        gathers = tuple(self._gather_cycles(terms, tensors[role], role) for role in view.roles.values())
        each = self.panels.unit.prices.cycles(conv_product=1)
        sharing = share(self.panels, gemm.batch, gemm.m, gemm.n, gemm.k, gathers, each)
        arguments = [*sizes(m=gemm.m, n=gemm.n, batches=gemm.batch), *gemm.arguments]
        main = packed_launch(
            request, self.panels, sharing, view.name, arguments, gemm.epilogue, gemm.k, self.packs_windows, conv=view
        )
        return Solution(gemm.rules, (main,))

    def _gather_cycles(self, terms: ConvTerms, tensor: Tensor, role: str) -> Value:
        """What each element costs, beyond what it would in a dense matrix."""
        view, stride = self.view, terms.stride[-1]
        run = tensor.spatial[-1] if view.channels_first else tensor.channel
        if not view.channels_first and role == "image":
            # Away from the padding, the channels of neighbouring taps join into one run.
            run = Extent(run.size * where(tensor.spatial[-1].stride == run.size, terms.filter[-1], 1), run.stride)
        elif view.channels_first and role != "filter":
            # A run is a row of the product's pixels, and the stride spreads those of x.
            width = ceil_div(terms.image[-1], stride) if view.phased else terms.output[-1]
            run = Extent(width, run.stride * (stride if (role == "map") == view.phased else 1))
        is_halved = view.channels_first and role == "image" and run.stride == 2
        runs = 1 / maximum(run.size, 1) if role == "image" else 0
        return self.panels.unit.prices.cycles(
            **{"window_run" if self.packs_windows else "gathered_run": runs},
            gathered_element=where((run.stride == 1) | (run.size == 1), 0, where(is_halved, 0.25, 1)),
        )


def _has_windows(view: ConvView) -> bool:
    """Whether the rows of A are windows. A is the image only where channels come last."""
    return view.roles["a"] == "image" and not view.pointwise


def derive_conv(request: Request) -> PackedConv:
    view = ConvView.of(request, vector=1, wide=True)
    a_along_k, b_along_k = (view.along(name) == "k" for name in "ab")
    panels = derive_panels(request, a_along_k=a_along_k, b_along_k=b_along_k, has_windows=_has_windows(view))
    return PackedConv(request, view, panels)
