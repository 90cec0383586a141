"""What `link` needs to know of an operation's C side: the files `native.c` and `native.h` in its folder."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import product


@dataclass(frozen=True)
class NativeSide:
    """Exported as `NATIVE` by `native.py` in the operation's folder.

    Its C file gets the constants `OP_KEY` and `OP_FIELD_NAME`, numbered in the orders given here.
    """

    #: The keys of the line that it reads, beside those that all operations share. C refuses any other.
    keys: tuple[str, ...]
    #: The fields that it works out, beside those that all operations share.
    fields: tuple[str, ...]
    #: For each axis of the output, which of a formula's operand's stride fields it goes to.
    operand_axes: Mapping[str, int]


def names(pattern: str, *choices: Iterable[str]) -> tuple[str, ...]:
    """`names("{}_{}", "ab", "mn")` gives a_m, a_n, b_m and b_n."""
    return tuple(pattern.format(*each) for each in product(*choices))
