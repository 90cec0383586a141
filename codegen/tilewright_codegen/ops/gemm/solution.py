"""A GEMM instance's solution: the family sees a row-major C, and operands that lie as it needs."""

from dataclasses import replace

from ...contract import Design, Request
from ...recipe import Rule, Solution, either, where
from .needs import meet_needs
from .terms import gemm_terms, transposed_layout


def gemm_solution(request: Request, design: Design) -> Solution:
    """The solution of a GEMM instance. It also takes the transpose of each problem in its layout."""
    terms = gemm_terms(request.dtype, request.out_dtype)
    by_rows = (terms.out.column_stride == 1) | (terms.n <= 1)
    by_columns = (terms.out.row_stride == 1) | (terms.m <= 1)
    # A single row or column lies both ways, and is then taken as the instance's own layout reads it.
    if request.layout[2] == "r":
        layout, turned = request.layout, ~by_rows & by_columns
    else:
        layout, turned = transposed_layout(request.layout), by_columns | ~by_rows
    terms = either(turned, terms.transposed(), terms)
    rules = []
    if request.specialization == "default":
        axes = {"m": where(turned, "n", "m"), "n": where(turned, "m", "n"), "k": "k"}
        for axis, name in axes.items():
            size, tile = getattr(terms, axis), int(design.tile[axis])
            sentence = "{axis} = {size} is not a multiple of the tile's {tile}"
            rules.append(Rule(size % tile == 0, sentence, axis=name, size=size, tile=tile))
    solution = meet_needs(request, terms, layout, design.needs, design.solution)
    return replace(solution, rules=(*rules, *solution.rules))
