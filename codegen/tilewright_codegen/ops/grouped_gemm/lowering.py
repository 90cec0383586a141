"""The record of the grouped product."""

from typing import Any

from tilewright import GroupedGemmProblem, Problem
from tilewright.problems import GEMM_LAYOUTS

from ...contract import Request
from ..lowering import Lowering
from .cases import grouped_book
from .peers import PEERS
from .reference import DEFINITION
from .solution import derive_design, grouped_solution

_KIND = ("dtype", "out_dtype", "layout", "direction", "weight")


def _large_problem(request: Request) -> Problem:
    kind: dict[str, Any] = {key: getattr(request, key) for key in _KIND}
    formula = request.form.example_keys() if request.form else {}
    return GroupedGemmProblem(m=8192, n=8192, k=8192, groups=8, **kind, **formula)


def _awkward_problems(like: Problem) -> list[Problem]:
    kind: dict[str, Any] = {key: getattr(like, key) for key in (*_KIND, *like.block_scales)}
    formula = like.form.example_keys() if like.form else {}
    odd = GroupedGemmProblem(
        m=1023, n=2050 if "gating" in formula else 1025, k=1027, groups=7, align=1, **kind, **formula
    )
    spread = [odd.replace(layout=layout, inca=3, incb=1 if like.weight else -3, incc=3) for layout in GEMM_LAYOUTS]
    return [odd, *spread, odd.replace(k=0), odd.replace(groups=2**16)]


LOWERING = Lowering(
    specializations=("mnk_padding",),
    derive=derive_design,
    tile=lambda _, design: dict(design.tile),
    solution=grouped_solution,
    large_problem=_large_problem,
    awkward_problems=_awkward_problems,
    definition=DEFINITION,
    cases=grouped_book,
    deepened=lambda problem, times: problem.replace(k=times * problem.k),
    peers=PEERS,
)
