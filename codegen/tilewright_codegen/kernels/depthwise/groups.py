"""What every depthwise instance asks of the groups."""

from collections.abc import Iterator
from dataclasses import replace

from tilewright.dtypes import ITEMSIZE

from ...epilogue import EpilogueTerms
from ...ops.conv.terms import ConvTerms, Tensor
from ...recipe import Condition, Rule, all_of


def group_rules(terms: ConvTerms, vector: int) -> Iterator[Rule]:
    sentence = "a group has {c} channels and {k} filters; it takes one of each"
    yield Rule((terms.c == 1) & (terms.k == 1), sentence, c=terms.c, k=terms.k)
    if vector > 1:
        sentence = "{g} groups are not a multiple of the vector width {vector}"
        yield Rule(terms.g % vector == 0, sentence, g=terms.g, vector=vector)
        sentence = "{name}'s groups do not lie in aligned vectors of {vector}"
        for tensor in (terms.x, terms.y):
            yield Rule(_holds_vectors(tensor, vector), sentence, name=tensor.name, vector=vector)


def groups_as_columns(terms: EpilogueTerms) -> EpilogueTerms:
    """A thread finishes neighbouring groups together, as the columns of one row. The bias lies so already."""
    return replace(terms, operands=tuple(replace(each, column_stride=each.batch_stride) for each in terms.operands))


def _holds_vectors(tensor: Tensor, vector: int) -> Condition:
    whole = (extent.stride % vector == 0 for extent in (tensor.outer, *tensor.spatial))
    return all_of(tensor.group.stride == 1, tensor.align >= vector * ITEMSIZE[tensor.dtype], *whole)
