"""What every depthwise instance asks of the groups."""

from collections.abc import Iterator
from dataclasses import replace

from ...epilogue import EpilogueTerms
from ...ops.conv.terms import ConvTerms
from ...recipe import Rule, all_of


def group_rules(terms: ConvTerms, vector: int) -> Iterator[Rule]:
    sentence = "a group has {c} channels and {k} filters; it takes one of each"
    yield Rule((terms.c == 1) & (terms.k == 1), sentence, c=terms.c, k=terms.k)
    if vector > 1:
        sentence = "{g} groups are not a multiple of the vector width {vector}"
        yield Rule(terms.g % vector == 0, sentence, g=terms.g, vector=vector)
        sentence = "{name}'s groups do not lie in aligned vectors of {vector}"
        for tensor in (terms.x, terms.y):
            holds = all_of(tensor.group.stride == 1, tensor.is_aligned(vector, tensor.outer, *tensor.spatial))
            yield Rule(holds, sentence, name=tensor.name, vector=vector)


def groups_as_columns(terms: EpilogueTerms) -> EpilogueTerms:
    """A thread finishes neighbouring groups together, as the columns of one row. The bias lies so already."""
    return replace(terms, operands=tuple(replace(each, column_stride=each.batch_stride) for each in terms.operands))
