"""What an operation makes of a call's arguments."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from ..dtypes import dtype_name, type_pair
from ..errors import ArgumentError, ArgumentTypeError
from ..operand import Operand
from .problem import Problem


@dataclass(frozen=True)
class Binding:
    """The problem that a call poses, and its output: the caller's, or the one to allocate.

    `loops` are the leading axes that the problem's one batch axis could not take in: each has its length, and its step
    in bytes through each buffer that moves.
    """

    problem: Problem
    out: Operand
    loops: tuple[tuple[int, Mapping[str, int]], ...] = ()


class CallOptions(Protocol):
    """All of a call but its arrays. It is hashable."""

    @property
    def names(self) -> tuple[str, ...]:
        """The buffer of each array that the call reads, in the order of the problem's `operands`."""

    @property
    def problem_type(self) -> type[Problem]: ...

    @property
    def alternative(self) -> "CallOptions | None":
        """Another reading of the same arrays, for a plan to try."""

    def bind(self, operands: Mapping[str, Operand]) -> Binding:
        """Takes the arrays by buffer, and `out` if the caller gave one. Raises where they make no problem."""


#: Takes a plan's inputs, alpha, beta, bias, scale_a, scale_b and operands. Gives the options and the arrays.
PlannedCall = Callable[..., tuple[CallOptions, tuple[Any, ...]]]


def element_types(inputs: dict[str, Operand], out: Operand | None, out_dtype: object) -> tuple[str, str]:
    (first_name, first), (second_name, second) = inputs.items()
    if first.dtype != second.dtype:
        raise ArgumentTypeError(f"{first_name} is {first.dtype} and {second_name} is {second.dtype}; they must agree")
    if out and out_dtype is not None and dtype_name(out_dtype) != out.dtype:
        raise ArgumentError(f"out_dtype is {dtype_name(out_dtype)}, but out is {out.dtype}")
    return type_pair(first.dtype, out.dtype if out else out_dtype)


def refuse_options(op: str, **options: Any) -> None:
    """A plan's call has these options for the sake of other operations."""
    for name, value in options.items():
        if value is not None:
            raise ArgumentTypeError(f"{op} takes no {name}")


def check_shape(name: str, operand: Operand | None, shape: tuple[int, ...]) -> None:
    if operand and operand.shape != shape:
        raise ArgumentError(f"{name} has shape {operand.shape}, where {shape} is needed")
