"""A grouped GEMM as symbols."""

from dataclasses import dataclass, field, fields
from typing import Any

from ...recipe import Pointer
from ...support.groups import Groups
from ..gemm.terms import GemmTerms


@dataclass(frozen=True, eq=False)
class GroupedTerms(GemmTerms):
    """A batch of `groups.count` products, each over its group's part of m (by rows) or of k (by weights).

    The matrices that the groups divide have a batch stride of 0. The epilogue takes the group as its batch.
    With `gather`, row r of the product is row `gather[r]` of `a`; that is i32, and all m entries are valid.
    """

    groups: Groups = field(kw_only=True)
    gather: Pointer | None = None


def with_groups(terms: GemmTerms, groups: Groups, **changes: Any) -> GroupedTerms:
    return GroupedTerms(**{each.name: getattr(terms, each.name) for each in fields(terms)} | changes, groups=groups)
