"""The arrays that an operation reads and writes."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from ..weights.storage import ORDER, SCALES, ZEROS

#: Recipes name a formula's operands by their place, whatever the caller calls them.
OPERAND_PREFIX = "operand_"


class Buffer(NamedTuple):
    """`dtype` is a type, or says where the problem gives it.

    A `vector` is contiguous, and so is a `scale` that runs along one axis. The others have any strides.
    """

    name: str
    dtype: str
    axes: tuple[str, ...]
    role: Literal["input", "output", "vector", "scale"] = "input"
    optional: bool = False


def weight_buffers(names: Iterable[str], ordered: Iterable[str]) -> tuple[Buffer, ...]:
    """What quantised weights add to the buffers of their own names, which then hold their codes."""
    grouped = ((name + ending, dtype) for name in names for ending, dtype in ((SCALES, "weight"), (ZEROS, "i8")))
    return (
        *(Buffer(name, dtype, ("batch", "n", "k"), "vector", optional=True) for name, dtype in grouped),
        *(Buffer(name + ORDER, "i32", ("batch", "k"), "vector", optional=True) for name in ordered),
    )


def operand_buffer(name: str, buffers: Iterable[Buffer]) -> str:
    """The buffer of a formula's operand has the operand's name, unless the operation uses that."""
    taken = name == "workspace" or name.startswith(OPERAND_PREFIX) or any(name == each.name for each in buffers)
    return OPERAND_PREFIX + name if taken else name
