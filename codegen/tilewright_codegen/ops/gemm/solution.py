"""A GEMM instance's solution: the family sees a row-major C, and operands that lie as it needs."""

from dataclasses import replace
from functools import partial

from tilewright.dtypes import DTYPES
from tilewright.ops.block_scales import SCALE_BLOCK

from ...contract import Design, Request
from ...epilogue import EpilogueTerms, operand_rule
from ...recipe import BATCH_INVARIANT, Condition, Rule, Solution, either, field, negation, where
from .act_order import with_act_order
from .needs import meet_needs
from .terms import GemmTerms, gemm_terms, transposed_layout


def gemm_solution(request: Request, design: Design) -> Solution:
    """The solution of a GEMM instance. It also takes the transpose of each problem in its layout."""
    terms = gemm_terms(request)
    by_rows = (terms.out.column_stride == 1) | (terms.n <= 1)
    by_columns = (terms.out.row_stride == 1) | (terms.m <= 1)
    turned: Condition
    # A single row or column lies both ways, and is then taken as the instance's own layout reads it.
    if request.layout[2] == "r":
        layout, turned = request.layout, negation(by_rows) & by_columns
    else:
        layout, turned = transposed_layout(request.layout), by_columns | negation(by_rows)
    rules = [*operand_rules(request, terms.epilogue), *scale_rules(request, terms)]
    if terms.block_scales and not request.weight:
        # With one block, a call's shapes do not say whether its scales are those of blocks.
        rules.append(Rule((field("block_scales") != 0) | (terms.k <= SCALE_BLOCK), "it is for block scales"))
    if request.weight or terms.block_scales or (request.form and request.form.gating):
        turned = False
    else:
        if thin_rows := getattr(design, "thin_rows", 0):  # it takes any output, and wants the shorter side as m
            turned = (terms.m > terms.n) & (terms.m > thin_rows) & ~BATCH_INVARIANT
        turned = (field("parts") == 1) & turned
        terms = either(turned, terms.transposed(), terms)
    if request.specialization == "default":
        axes = {"m": where(turned, "n", "m"), "n": where(turned, "m", "n"), "k": "k"}
        for axis, name in axes.items():
            size, tile = getattr(terms, axis), int(design.tile[axis])
            sentence = "{axis} = {size} is not a multiple of the tile's {tile}"
            rules.append(Rule(size % tile == 0, sentence, axis=name, size=size, tile=tile))
    solve = partial(meet_needs, request, layout=layout, needs=design.needs, solve=design.solution)
    solution = with_act_order(request.target, terms, solve) if terms.may_be_sorted else solve(terms)
    return replace(solution, rules=(*rules, *solution.rules))


def scale_rules(request: Request, terms: GemmTerms) -> list[Rule]:
    if terms.block_scales or not DTYPES[request.dtype].is_fp8:
        return []
    return [Rule(field("block_scales") == 0, "it takes no block scales, as a tile with `scales: block` does")]


def operand_rules(request: Request, epilogue: EpilogueTerms) -> list[Rule]:
    rules = []
    for index, (kind, operand) in enumerate(
        zip(request.form.kinds if request.form else (), epilogue.operands, strict=True)
    ):
        same_down, same_across = operand.row_stride == 0, operand.column_stride == 0
        conditions = {"scalar": (same_down, same_across, operand.batch_stride == 0), "full": ()}
        rules.append(operand_rule(index, kind, operand, *conditions.get(kind, (same_down | same_across,))))
    return rules
