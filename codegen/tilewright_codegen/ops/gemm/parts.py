"""A B that is several matrices side by side, or that a gate cuts in two."""

from collections.abc import Sequence
from dataclasses import replace

from tilewright.dtypes import ITEMSIZE

from ...contract import Matrix
from ...recipe import Condition, Rule, all_of, either, field, gcd, magnitude
from .terms import GemmTerms


def joined(terms: GemmTerms) -> Matrix:
    """The shape of all of B. Of several parts, its batch stride says only whether they are all broadcast."""
    later = sum(magnitude(part.batch_stride) for part in terms.later_parts)
    first = terms.b.batch_stride
    return replace(terms.b, columns=terms.n, batch_stride=either(later == 0, first, later))


def halves_of_one(terms: GemmTerms) -> tuple[Matrix, Matrix]:
    """The columns of gate and of up, where B is one matrix."""
    gate = replace(terms.b, columns=terms.n // 2)
    offset = gate.columns * gate.column_stride * ITEMSIZE[gate.dtype]
    return gate, replace(gate, pointer=gate.pointer.plus(offset), align=gcd(gate.align, offset))


def halves_of(terms: GemmTerms) -> tuple[tuple[Matrix, Matrix], Condition]:
    """The columns of gate and of up, and whether each is one matrix, as they are unless the parts are uneven."""
    b, second, half = terms.b, terms.later_parts[0], terms.n // 2
    is_single = field("parts") == 1
    up = either(is_single, halves_of_one(terms)[1], second)
    are_whole = is_single | ((b.columns == half) & (second.columns == half))
    return (replace(b, columns=half), replace(up, columns=half)), are_whole


def parts_rule(terms: GemmTerms, multiple: int | None, lying: Sequence[Condition]) -> Rule:
    """That a kernel can read the parts in place, given the conditions on how the later ones lie."""
    if multiple is None:
        return Rule(False, "it reads b as one matrix, not in parts")
    first, second, third = (part.columns for part in terms.b_parts)
    widths = (first > 0, first % multiple == 0, (third == 0) | ((second > 0) & (second % multiple == 0)))
    sentence = (
        "each part of b must lie as the first must, and all but the last be a multiple of {multiple} columns wide"
    )
    return Rule(all_of(*widths, *lying), sentence, multiple=multiple)
