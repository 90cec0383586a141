"""The arrays that an operation reads and writes."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

#: Recipes name a formula's operands by their place, whatever the caller calls them.
OPERAND_PREFIX = "operand_"


class Buffer(NamedTuple):
    """`dtype` is a type, or says where the problem gives it. A `vector` is contiguous; the others have any strides."""

    name: str
    dtype: str
    axes: tuple[str, ...]
    role: Literal["input", "output", "vector"] = "input"
    optional: bool = False


def operand_buffer(name: str, buffers: Iterable[Buffer]) -> str:
    """The buffer of a formula's operand has the operand's name, unless the operation uses that."""
    taken = name == "workspace" or name.startswith(OPERAND_PREFIX) or any(name == each.name for each in buffers)
    return OPERAND_PREFIX + name if taken else name
