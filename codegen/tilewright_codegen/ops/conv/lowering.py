"""The record of convolution."""

from dataclasses import replace
from typing import Any

from tilewright.problems import CONV_LAYOUTS, ConvProblem, Problem

from ...contract import Design, Family, Impossible, Request
from ...epilogue import LIKE_OUT
from ..lowering import Lowering
from .cases import conv_book, deepened
from .peers import PEERS
from .pointwise import AS_GEMM, gemm_request
from .reference import DEFINITION
from .solution import conv_solution


def _derive_design(request: Request, family: Family) -> Design:
    form = request.form
    if form and request.direction == "backward_weight":
        raise Impossible("the direction takes no epilogue", "an epilogue is for forward and backward_data")
    if form and (form.gating or "row" in form.kinds):
        message = "a convolution's formula uses acc, and operands that are scalar, column or full"
        raise Impossible("a convolution takes no gate and no row", message)
    if request.specialization == AS_GEMM:
        return family.derive(gemm_request(request))
    form = form and replace(form, kinds=tuple(LIKE_OUT if kind == "full" else kind for kind in form.kinds))
    return family.derive(replace(request, form=form))


def _large_problem(request: Request) -> Problem:
    kind: dict[str, Any] = {"dtype": request.dtype, "out_dtype": request.out_dtype, "layout": request.layout}
    kind |= request.form.example_keys() if request.form else {}
    return ConvProblem(n=64, c=1024, k=1024, image=(64, 64), filter=(1,), direction=request.direction, **kind)


def _awkward_problems(like: Problem) -> list[Problem]:
    kind: dict[str, Any] = {"dtype": like.dtype, "out_dtype": like.out_dtype, "align": 1}
    kind |= like.form.example_keys() if like.form else {}
    window: dict[str, Any] = {"filter": (3,), "stride": (2,), "dilation": (2,), "pad": (1,), "pad_end": (2,)}
    grouped = ConvProblem(n=3, c=99, k=105, groups=3, image=(7, 29, 31), direction=like.direction, **window, **kind)
    layouts = [grouped.replace(layout=layout) for layout in (like.layout, *CONV_LAYOUTS)]
    return [*layouts, layouts[0].replace(n=20_001)]


LOWERING = Lowering(
    specializations=("default", "filter1x1_pad0", AS_GEMM, "odd_c"),
    derive=_derive_design,
    tile=lambda _, design: dict(design.tile),
    solution=conv_solution,
    large_problem=_large_problem,
    awkward_problems=_awkward_problems,
    definition=DEFINITION,
    cases=conv_book,
    deepened=deepened,
    peers=PEERS,
)
