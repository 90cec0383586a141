"""How a point of a spec becomes an instance: its operation's lowering asks its family for a design."""

from dataclasses import dataclass

from .contract import Design, Request, TileValue
from .kernels import find_family
from .ops import lowering_of
from .recipe import Solution, static_solution


@dataclass(frozen=True)
class Blueprint:
    """An instance before it is rendered."""

    request: Request
    design: Design

    @property
    def tile(self) -> dict[str, TileValue]:
        return lowering_of(self.request.op).tile(self.request, self.design)

    def solution(self) -> Solution:
        solution = lowering_of(self.request.op).solution(self.request, self.design)
        return static_solution(solution, self.request.static) if self.request.static else solution


def derive(request: Request) -> Blueprint:
    """Raises `Impossible`."""
    return Blueprint(request, lowering_of(request.op).derive(request, find_family(request.family)))
