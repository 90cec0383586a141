"""The record of the matrix product."""

from typing import Any

from tilewright.problems import GEMM_LAYOUTS, GemmProblem, Problem

from ...contract import Request
from ..lowering import Lowering
from .cases import deepened, gemm_book
from .peers import PEERS
from .reference import DEFINITION
from .solution import gemm_solution
from .transposition import tile_as_written
from .widening import derive_widened


def _large_problem(request: Request) -> Problem:
    kind: dict[str, Any] = {"dtype": request.dtype, "out_dtype": request.out_dtype, "layout": request.layout}
    return GemmProblem(
        m=8192, n=8192, k=8192, weight=request.weight, **kind, **(request.form.example_keys() if request.form else {})
    )


def _awkward_problems(like: Problem) -> list[Problem]:
    kind: dict[str, Any] = {"dtype": like.dtype, "out_dtype": like.out_dtype, "layout": like.layout, "align": 1}
    kind |= dict.fromkeys(like.block_scales, "block")
    formula = like.form.example_keys() if like.form else {}
    odd = GemmProblem(m=1023, n=2050 if "gating" in formula else 1025, k=1027, weight=like.weight, **kind, **formula)
    longest, incb = (2**31 - 1, 1) if like.weight else (2**31 + 1, -3)
    extremes: list[dict[str, Any]] = [{"k": 0}, {"m": 2**31 + 1}, {"k": longest}, {"batch": 70_001}]
    spread = [odd.replace(layout=layout, inca=3, incb=incb, incc=3) for layout in GEMM_LAYOUTS]
    return [odd, *spread, *(odd.replace(**extreme) for extreme in extremes)]


LOWERING = Lowering(
    specializations=("default", "mnk_padding"),
    derive=derive_widened,
    tile=tile_as_written,
    solution=gemm_solution,
    large_problem=_large_problem,
    awkward_problems=_awkward_problems,
    definition=DEFINITION,
    cases=gemm_book,
    deepened=deepened,
    peers=PEERS,
)
