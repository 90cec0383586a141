"""A formula as a tree, and its text in one standard spelling."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

#: What the product is called: whole, or as its two gated parts.
PRODUCT_NAMES = ("acc", "gate", "up")

_PRECEDENCE = {"compare": 1, "+": 2, "-": 2, "*": 3, "/": 3, "negate": 4}
_ATOM = 5


class Node(NamedTuple):
    """`operator` is a function's name, one of `+ - * /`, `negate`, or one of these, which have a `value`:

    `number`; `name`; `compare`, with a sign between each two of its `arguments`, which gives 1 if all hold and else 0;
    and in a shared form `activation`, with the letter of the activation that is chosen at run time.
    """

    operator: str
    arguments: tuple["Node", ...] = ()
    value: Any = None

    def names(self) -> Iterator[str]:
        """From left to right, with repeats."""
        if self.operator == "name":
            yield self.value
        for argument in self.arguments:
            yield from argument.names()

    def renamed(self, names: Mapping[str, str]) -> "Node":
        if self.operator == "name":
            return self._replace(value=names.get(self.value, self.value))
        return self._replace(arguments=tuple(argument.renamed(names) for argument in self.arguments))

    def __str__(self) -> str:
        if not self.arguments:
            return str(self.value).removesuffix(".0")
        level = _PRECEDENCE.get(self.operator)
        if level is None:
            return f"{self.value or self.operator}({', '.join(map(str, self.arguments))})"
        first, *rest = self.arguments
        if not rest:
            return f"-{first._within(level)}"
        signs = self.value or (self.operator,)
        later = (f" {sign} {each._within(level + 1)}" for sign, each in zip(signs, rest, strict=True))
        return first._within(level + (self.operator == "compare")) + "".join(later)

    def _within(self, level: int) -> str:
        return str(self) if _PRECEDENCE.get(self.operator, _ATOM) >= level else f"({self})"


@dataclass(frozen=True)
class Formula:
    """A checked formula. `operands` are its own names, in the order in which they first appear."""

    text: str
    tree: Node
    operands: tuple[str, ...]
    is_gated: bool
