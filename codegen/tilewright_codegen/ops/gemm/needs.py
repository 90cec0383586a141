"""Makes a GEMM's operands lie as a kernel needs: by rule, or by dense copies in the workspace."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from tilewright.dtypes import ITEMSIZE
from tilewright.problems import FULL_ALIGNMENT

from ...contract import WORKSPACE_ALIGNMENT, Matrix, Need, Request
from ...recipe import Launch, Pointer, Rule, Solution, all_of, any_of, either, negation, round_up, where
from ...support import repack_launch, with_copies
from .terms import GemmTerms

_CACHE_LINE = 128


def meet_needs(
    request: Request, terms: GemmTerms, layout: str, needs: Mapping[str, Need], solve: Callable[[GemmTerms], Solution]
) -> Solution:
    """Calls `solve` on operands that meet their needs: by rule, or with `request.repack`, by copying them."""
    rules: list[Rule] = []
    before: list[Launch] = []
    after: list[Launch] = []
    used: Any = 0
    for name, order in zip(("a", "b", "out"), layout, strict=True):
        given, need = getattr(terms, name).as_rows(order), needs[name]
        demands = _demands(given, need, terms.k == 0 if name != "out" else False)
        if not request.repack or not demands:
            rules += demands
            continue
        misfit = negation(all_of(*(demand.holds for demand in demands)))
        copy, count, width = _copy_of(given, need, terms.batch, terms.workspace.plus(used))
        used += where(misfit, round_up(count * given.rows * width * ITEMSIZE[given.dtype], WORKSPACE_ALIGNMENT), 0)
        read = misfit & (terms.epilogue.beta != 0 if name == "out" else terms.k > 0)
        before.append(repack_launch(request.target, given, copy, batch=count, width=width, when=read))
        if name == "out":
            after.append(repack_launch(request.target, copy, given, batch=count, width=given.columns, when=misfit))
        placed = either(misfit, copy, given)
        rules += need.further(placed) if need.further else ()
        changed: dict[str, Any] = {name: placed.as_rows(order)}
        terms = replace(terms, **changed)
    inner = solve(replace(terms, workspace=terms.workspace.plus(used)))
    return with_copies(inner, rules, before, after, used)


def _demands(matrix: Matrix, need: Need, unread: Any) -> list[Rule]:
    """The rules under which a kernel can use the rows of a matrix in place."""
    name, vector, rules = matrix.name, need.vector, []
    if need.contiguous:
        holds = any_of(matrix.column_stride == 1, matrix.columns <= 1, unread)
        sentence = "{name} has stride {stride} along the axis that this layout needs contiguous"
        rules.append(Rule(holds, sentence, name=name, stride=matrix.column_stride))
    if vector > 1:
        size = min(vector * ITEMSIZE[matrix.dtype], FULL_ALIGNMENT)
        sentence = "{name}'s address is aligned to {align} bytes; vectors of {vector} need {size}"
        rules.append(Rule(matrix.align >= size, sentence, name=name, align=matrix.align, vector=vector, size=size))
        lengths = {"leading dimension": matrix.row_stride, "batch stride": matrix.batch_stride}
        if need.whole_vectors:
            lengths = {"contiguous length": matrix.columns, **lengths}
        for what, length in lengths.items():
            sentence = f"{{name}}'s {what}, {{length}}, is not a multiple of the vector width {{vector}}"
            rules.append(Rule(length % vector == 0, sentence, name=name, length=length, vector=vector))
    return [*rules, *(need.further(matrix) if need.further else ())]


def _copy_of(matrix: Matrix, need: Need, batch: Any, pointer: Pointer) -> tuple[Matrix, Any, Any]:
    """A dense copy with aligned rows; how many matrices it holds, one for a broadcast; and its padded row length."""
    itemsize = ITEMSIZE[matrix.dtype]
    # Long rows start on a cache line; for short ones that would mostly copy padding.
    row_alignment = where(matrix.columns >= 4 * _CACHE_LINE // itemsize, _CACHE_LINE, FULL_ALIGNMENT) // itemsize
    width = round_up(matrix.columns, row_alignment)
    if need.vector * itemsize > FULL_ALIGNMENT:
        width = round_up(width, need.vector)
    broadcast = matrix.batch_stride == 0
    copy = replace(
        matrix,
        pointer=pointer,
        row_stride=width,
        column_stride=1,
        batch_stride=where(broadcast, 0, matrix.rows * width),
        align=FULL_ALIGNMENT,
        padded=True,
    )
    return copy, where(broadcast, 1, batch), width
