"""How a point of a spec becomes an instance: its operation's lowering asks its family for a design."""

from dataclasses import dataclass, replace

from tilewright.dtypes import DTYPES, TF32
from tilewright.weights import CODES

from .contract import Design, Impossible, Request, TileValue
from .kernels import find_family
from .ops import lowering_of
from .recipe import Rule, Solution, field, static_solution
from .support.block_scales import check_block_scales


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
        most_terms = DTYPES[self.request.dtype].most_terms
        if most_terms and not getattr(self.design, "sums_exactly", False):
            rule = Rule(field("long_sums") == 0, "a sum of more than {most} products may overflow it", most=most_terms)
            solution = replace(solution, rules=(*solution.rules, rule))
        if self.request.weight:  # a runtime that knows no weights gives this field as 0, and must be refused
            rule = Rule(field("weight") == [*CODES].index(self.request.weight) + 1, "it reads a quantised weight")
            solution = replace(solution, rules=(rule, *solution.rules))
        if self.request.precision == TF32:
            rule = Rule(field("tf32") == 1, "it rounds its inputs, which needs precision=tf32")
            solution = replace(solution, rules=(rule, *solution.rules))
        return static_solution(solution, self.request.static) if self.request.static else solution


def derive(request: Request) -> Blueprint:
    """Raises `Impossible`."""
    if request.tile.get("widen") and not (request.weight and request.op == "gemm"):
        raise Impossible("nothing to widen", "widen is for a gemm with `weights`", ("widen",))
    if request.weight:
        _check_weight(request)
    if request.precision == TF32:
        _check_tf32(request)
    check_block_scales(request)
    return Blueprint(request, lowering_of(request.op).derive(request, find_family(request.family)))


def _check_tf32(request: Request) -> None:
    if request.dtype != "f32" or request.weight:
        raise Impossible("no TF32 for the type", "precision: tf32 is for dense matrices of f32")
    if TF32 not in getattr(find_family(request.family), "precisions", ()):
        raise Impossible("the family lacks TF32", f"{request.family} has no TF32 kernels; block_mma and hopper have")
    if TF32 not in request.target.peak:
        raise Impossible("the target lacks TF32", f"{request.target.name} has no TF32 instructions")


def _check_weight(request: Request) -> None:
    family = find_family(request.family)
    if request.op not in getattr(family, "weight_operations", ()):
        raise Impossible("the family lacks weights", f"{request.family} takes no quantised weights in a {request.op}")
    if request.direction == "weights":
        raise Impossible("no weights in the form", "quantised weights are for groups of rows")
    if request.dtype not in (types := CODES[request.weight].factor_types):
        message = f"weights of {request.weight} multiply {', '.join(types)}, not {request.dtype}"
        raise Impossible("no weights for the type", message)
    if set(request.layout) != {"r"}:
        message = f"a quantised weight lies in its own way, so the layout is all r, not {request.layout}"
        raise Impossible("no weights in the layout", message)
