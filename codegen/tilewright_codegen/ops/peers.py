"""How other libraries are asked for an operation's work, so that `bench` can time them beside ours."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from tilewright import Error, Problem

from .definition import Array

#: A name for the report, and the function.
NamedCall: TypeAlias = tuple[str, Callable[..., Any]]
#: A shape and its strides.
Axes: TypeAlias = tuple[tuple[int, ...], tuple[int, ...]]


class NoPeer(Error):
    """The peer is not installed, or has no call for the problem."""


@dataclass(frozen=True)
class NumpyPeer:
    """For an operation that NumPy has. On the CPU, ours is then timed through the same arrays, as users call it."""

    #: The operands at these addresses, by name.
    arrays: Callable[[Any, Mapping[str, int]], dict[str, Array]]
    #: Given the problem and those arrays, a function with no parameters.
    call: Callable[[Any, Mapping[str, Array]], NamedCall]


@dataclass(frozen=True)
class Peers:
    #: Given `torch` and the problem, the one call that does it all, on tensors by name. Raises `NoPeer`.
    torch_call: Callable[[Any, Any], NamedCall]
    #: An operand of the problem, by name, with the axes that PyTorch's functions take.
    torch_axes: Callable[[Any, str], Axes]
    #: Given `torch`, the problem and its tensors, the steps up to the formula: `acc`, or `gate` and `up`, by name.
    torch_product: Callable[[Any, Any, Mapping[str, Any]], dict[str, Any]]
    #: Whether PyTorch needs several steps for the problem, even with no formula.
    takes_steps: Callable[[Any], bool] = lambda _: False
    numpy: NumpyPeer | None = None
    #: Any steps after the formula. It gets what `torch_product` does, with that one's values among the tensors, and
    #: then the formula's result.
    torch_rest: Callable[[Any, Any, Mapping[str, Any], Any], Any] | None = None

    def in_steps(self, problem: Problem) -> bool:
        return bool(problem.epilogue) or problem.out_dtype.startswith("f8") or self.takes_steps(problem)


def gate_sides(problem: Problem, acc: Any, columns: int) -> dict[str, Any]:
    """A product with so many columns, under the names that the problem's formula uses."""
    if not (problem.formula and problem.formula.is_gated):
        return {"acc": acc}
    if problem.gating == "pairs":
        return {"gate": acc[..., 0::2], "up": acc[..., 1::2]}
    return {"gate": acc[..., : columns // 2], "up": acc[..., columns // 2 :]}
