"""Makes a GEMM's operands lie as a kernel needs: by rule, or by dense copies in the workspace."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

from tilewright.dtypes import ITEMSIZE
from tilewright.problems import FULL_ALIGNMENT

from ...contract import WORKSPACE_ALIGNMENT, Matrix, Need, Request
from ...recipe import (
    Condition,
    Launch,
    Pointer,
    Rule,
    Solution,
    Value,
    all_of,
    any_of,
    either,
    field,
    negation,
    round_up,
    where,
)
from ...support import join_launch, repack_launch, with_copies
from ...support.limbs import LIMB_TYPE, LIMBS
from .parts import halves_of, joined, parts_rule
from .terms import GemmTerms

_CACHE_LINE = 128


def meet_needs(
    request: Request, terms: GemmTerms, layout: str, needs: Mapping[str, Need], solve: Callable[[GemmTerms], Solution]
) -> Solution:
    """Calls `solve` on operands that meet their needs: by rule, or with `request.repack`, by copying them."""
    placer = Placer(request, terms)
    a = placer.place_input(terms.a, layout[0], needs["a"])
    b, *later = placer.place_b(layout[1], needs["b"])
    out = placer.place_output(layout[2], needs["out"])
    workspace = terms.workspace.plus(placer.used)
    inner = solve(replace(terms, a=a, b=b, later_parts=tuple(later), out=out, workspace=workspace))
    return with_copies(inner, placer.rules, placer.before, placer.after, placer.used)


class _Copy(NamedTuple):
    """A dense copy with aligned rows; how many matrices it holds, one for a broadcast; and its padded row length."""

    matrix: Matrix
    batch: Value
    width: Value


class Placer:
    """Gathers the rules, the copies and the workspace that put each operand where the kernel reads it."""

    def __init__(self, request: Request, terms: GemmTerms) -> None:
        self._request, self._terms = request, terms
        self.repacks = request.repack
        self.rules: list[Rule] = []
        self.before: list[Launch] = []
        self.after: list[Launch] = []
        self.used: Value = 0

    def place_output(self, order: str, need: Need, *, is_kept: bool = False) -> Matrix:
        """Where the kernel may leave some of it as it was, it `is_kept`: a copy starts with the old values."""
        given = self._terms.out.as_rows(order)
        misfit = self._misfit(_demands(given, need, False))
        if misfit is False:
            return self._terms.out
        (copy, count, width), target = self._reserve(given, need, misfit), self._request.target
        read = misfit if is_kept else misfit & (self._terms.epilogue.beta != 0)
        self.before.append(repack_launch(target, given, copy, batch=count, width=width, when=read))
        self.after.append(repack_launch(target, copy, given, batch=count, width=given.columns, when=misfit))
        return self._placed(misfit, copy, given, need).as_rows(order)

    def place_input(self, matrix: Matrix, order: str, need: Need) -> Matrix:
        if need.limbs:
            return self._place_limbs(matrix.as_rows(order), need).as_rows(order)
        return self._place_window(matrix, order, need, _demands(matrix.as_rows(order), need, self._terms.k == 0))[0]

    def place_b(self, order: str, need: Need) -> tuple[Matrix, ...]:
        terms, form = self._terms, self._request.form
        if terms.weights:
            return terms.b, *terms.later_parts
        if need.limbs and terms.later_parts:
            self.rules.append(parts_rule(terms, None, ()).unless(field("parts") == 1))
        if need.limbs or not terms.later_parts:
            return (self.place_input(terms.b, order, need),)
        whole, is_single = joined(terms), field("parts") == 1
        if form and form.gating == "halves":
            halves, are_whole = halves_of(terms)
            rule = Rule(are_whole, "the parts of b are not the two halves that the gate takes")
            return tuple(
                self._place_window(
                    replace(half, batch_stride=where(are_whole, half.batch_stride, whole.batch_stride)),
                    order, need, [*_demands(half.as_rows(order), need, terms.k == 0), rule], negation(are_whole), first,
                )[0]
                for half, first in zip(halves, (0, terms.n // 2), strict=True)
            )  # fmt: skip
        demands = _demands(terms.b.as_rows(order), need, terms.k == 0)
        lying = [
            (part.columns == 0) | all_of(*(rule.holds for rule in _demands(part.as_rows(order), need, terms.k == 0)))
            for part in (terms.later_parts if need.part_multiple else ())
        ]
        demands.append(parts_rule(terms, need.part_multiple, lying).unless(is_single))
        first, misfit = self._place_window(terms.b, order, need, demands, negation(is_single), whole=whole)
        return first, *(replace(part, columns=where(misfit, 0, part.columns)) for part in terms.later_parts)

    def _place_limbs(self, matrix: Matrix, need: Need) -> Matrix:
        terms, target = self._terms, self._request.target
        place = terms.workspace.plus(self.used)
        copy, count, width = _copy_of(replace(matrix, dtype=LIMB_TYPE), need, terms.batch, place)
        copy = replace(copy, limb_bytes=round_up(count * copy.rows * width * ITEMSIZE[LIMB_TYPE], WORKSPACE_ALIGNMENT))
        self.used += LIMBS * copy.limb_bytes
        self.before.append(repack_launch(target, matrix, copy, batch=count, width=width, when=terms.k > 0))
        self.rules += need.further(copy) if need.further else ()
        return copy

    def _place_window(
        self,
        matrix: Matrix,
        order: str,
        need: Need,
        demands: list[Rule],
        from_parts: Condition = False,
        first_column: Value = 0,
        whole: Matrix | None = None,
    ) -> tuple[Matrix, Condition]:
        """An input, and whether it is copied. The copy is of `whole` if given, and `from_parts` of B's columns."""
        misfit = self._misfit(demands)
        if misfit is False:
            return matrix, False
        source, target = (whole or matrix).as_rows(order), self._request.target
        copy, count, width = self._reserve(source, need, misfit)
        read = misfit & (self._terms.k > 0)
        alone = read if from_parts is False else read & negation(from_parts)
        self.before.append(repack_launch(target, source, copy, batch=count, width=width, when=alone))
        if from_parts is not False:
            parts, when = self._terms.b_parts, read & from_parts
            self.before.append(join_launch(target, parts, first_column, copy, order, batch=count, when=when))
        return self._placed(misfit, copy, matrix.as_rows(order), need).as_rows(order), misfit

    def _misfit(self, demands: list[Rule]) -> Condition:
        """When an operand must be copied. Without repacking that is never, and the demands are rules."""
        if self.repacks and demands:
            return negation(all_of(*(demand.holds for demand in demands)))
        self.rules += demands
        return False

    def _reserve(self, matrix: Matrix, need: Need, misfit: Condition) -> _Copy:
        copy = _copy_of(matrix, need, self._terms.batch, self._terms.workspace.plus(self.used))
        size = copy.batch * matrix.rows * copy.width * ITEMSIZE[matrix.dtype]
        self.used += where(misfit, round_up(size, WORKSPACE_ALIGNMENT), 0)
        return copy

    def _placed(self, misfit: Condition, copy: Matrix, given: Matrix, need: Need) -> Matrix:
        placed = either(misfit, copy, given)
        self.rules += need.further(placed) if need.further else ()
        return placed


def _demands(matrix: Matrix, need: Need, unread: Condition) -> list[Rule]:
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


def _copy_of(matrix: Matrix, need: Need, batch: Value, pointer: Pointer) -> _Copy:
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
    return _Copy(copy, where(broadcast, 1, batch), width)
