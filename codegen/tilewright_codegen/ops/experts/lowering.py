"""The record of a layer of experts."""

from typing import Any

from tilewright import ExpertsProblem, Problem
from tilewright.epilogue import Form
from tilewright.ops.experts.problem import EXPERT_LAYOUTS

from ...contract import Request
from ..lowering import Lowering
from .cases import experts_book
from .peers import PEERS
from .reference import DEFINITION
from .solution import derive_experts, experts_solution


def _kind(like: Request | Problem, form: Form | None) -> dict[str, Any]:
    formula = form.example_keys() if form else {"epilogue": "acc"}
    return {"dtype": like.dtype, "out_dtype": like.out_dtype, "layout": like.layout, "weight": like.weight, **formula}


def _large_problem(request: Request) -> Problem:
    return ExpertsProblem(tokens=4096, experts=8, top=2, hidden=8192, intermediate=8192, **_kind(request, request.form))


def _awkward_problems(like: Problem) -> list[Problem]:
    odd = ExpertsProblem(
        tokens=255, experts=7, top=3, hidden=1025, intermediate=1027, align=1, **_kind(like, like.form)
    )
    return [odd, *(odd.replace(layout=layout) for layout in EXPERT_LAYOUTS), odd.replace(intermediate=0)]


LOWERING = Lowering(
    specializations=("mnk_padding",),
    derive=derive_experts,
    tile=lambda _, design: dict(design.tile),
    solution=experts_solution,
    large_problem=_large_problem,
    awkward_problems=_awkward_problems,
    definition=DEFINITION,
    cases=experts_book,
    deepened=lambda problem, times: problem.replace(hidden=times * problem.hidden),
    peers=PEERS,
)
