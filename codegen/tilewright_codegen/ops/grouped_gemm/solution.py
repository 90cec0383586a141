"""A grouped instance's solution: a launch that lists the groups, then the family's product over that list."""

from dataclasses import replace
from functools import partial

from ...contract import WORKSPACE_ALIGNMENT, Design, Family, Impossible, Request
from ...recipe import Condition, Pointer, Solution, Value, either, round_up, where
from ...support import with_copies
from ...support.groups import Groups, bounds_bytes, groups_launch, table_bytes
from ...support.reorder import GroupedRows
from ..gemm.act_order import is_sorted, with_act_order
from ..gemm.needs import Placer
from ..gemm.parts import halves_of_one
from ..gemm.solution import operand_rules, scale_rules
from ..gemm.terms import gemm_terms
from .terms import GroupedTerms, with_groups

#: What a family is asked for. In these, a group's start is never along a contiguous axis, so it spoils no alignment.
LAYOUTS = {"rows": ("rrr", "rcr"), "weights": ("crr",)}


def derive_design(request: Request, family: Family) -> Design:
    form = request.direction
    if form not in getattr(family, "grouped_forms", ()):
        raise Impossible("the family lacks groups", f"{request.family} has no grouped product by {form}")
    if request.layout not in LAYOUTS[form]:
        layouts = " and ".join(LAYOUTS[form])
        message = f"groups by {form} are built for {layouts}, not {request.layout}. `repack: true` takes any layout"
        raise Impossible("no such grouped layout", message)
    if request.form and request.form.gating and form != "rows":
        raise Impossible("a gate needs groups of rows", f"groups by {form} take no gate")
    return family.derive(request)


class Workspace:
    """Hands out aligned stretches of the workspace, one after the other."""

    def __init__(self) -> None:
        self.used: Value = 0

    @property
    def rest(self) -> Pointer:
        return Pointer("workspace", self.used)

    def take(self, size: Value) -> Pointer:
        pointer = self.rest
        self.used += round_up(size, WORKSPACE_ALIGNMENT)
        return pointer


def with_strips(groups: Groups, design: Design, workspace: Workspace) -> Groups:
    """The groups with a table of strips, if the design wants one."""
    height = getattr(design, "strip_rows", None)
    if height is None:
        return groups
    strips = groups.cut(height, workspace.rest)
    workspace.take(table_bytes(strips))
    return replace(groups, listed=strips)


def product_solution(
    request: Request, design: Design, terms: GroupedTerms, *, keeps_out: bool = False, any_a: bool = False
) -> Solution:
    """The family's product, on operands that meet its needs. With `any_a`, A is copied even without `repack`."""
    solve = partial(_placed_solution, request, design, keeps_out=keeps_out, any_a=any_a)
    if not terms.may_be_sorted:
        return solve(terms)
    # The copy for act-order gathers the rows too, so the product then gathers each row from its own place.
    rows = GroupedRows(terms.groups, terms.gather or Pointer(""), terms.workspace)
    size = where(is_sorted(terms), round_up(4 * terms.m, WORKSPACE_ALIGNMENT), 0) if terms.gather else 0
    gather = terms.gather and either(is_sorted(terms), rows.identity, terms.gather)
    inner = with_act_order(
        request.target, replace(terms, gather=gather, workspace=terms.workspace.plus(size)), solve, rows
    )
    return with_copies(inner, (), (), (), size)


def _placed_solution(
    request: Request, design: Design, terms: GroupedTerms, *, keeps_out: bool, any_a: bool
) -> Solution:
    placer, needs, layout = Placer(request, terms), design.needs, request.layout
    parts = halves_of_one(terms) if request.form and request.form.gating == "halves" else (terms.b,)
    b, *later = (terms.b,) if terms.weights else (placer.place_input(part, layout[1], needs["b"]) for part in parts)
    out = placer.place_output(layout[2], needs["out"], is_kept=keeps_out)
    placer.repacks |= any_a
    a = placer.place_input(terms.a, layout[0], needs["a"])
    workspace = terms.workspace.plus(placer.used)
    inner = design.solution(replace(terms, a=a, b=b, later_parts=tuple(later), out=out, workspace=workspace))
    rules = (*operand_rules(request, terms.epilogue), *scale_rules(request, terms), *placer.rules)
    return with_copies(inner, rules, placer.before, placer.after, placer.used)


def only_when(solution: Solution, condition: Condition) -> Solution:
    launches = (
        each if each.when is False else replace(each, when=where(each.when, condition, False))
        for each in solution.launches
    )
    return replace(solution, launches=tuple(launches))


def grouped_solution(request: Request, design: Design) -> Solution:
    whole, workspace, by_rows = gemm_terms(request), Workspace(), request.direction == "rows"
    groups = Groups(whole.batch, whole.m if by_rows else whole.k, workspace.take(bounds_bytes(whole.batch)))
    if by_rows:
        groups = with_strips(groups, design, workspace)
    epilogue = replace(whole.epilogue, bias_stride_batch=whole.n)
    shared = {name: replace(getattr(whole, name), batch_stride=0) for name in ("a", "out" if by_rows else "b")}
    terms = with_groups(whole, groups, **shared, epilogue=epilogue, later_parts=(), workspace=workspace.rest)
    product = product_solution(request, design, terms, keeps_out=by_rows)
    listing = groups_launch(request.target, Pointer("offsets"), groups)
    return only_when(with_copies(product, (), [listing], (), workspace.used), whole.batch > 0)
