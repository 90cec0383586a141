"""What a kernel compiles of a formula. Formulas with one form share their instances."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from typing import Any

from .formula import Formula, Node
from .functions import ACTIVATIONS
from .parser import LONGEST_FORMULA

GATINGS = ("halves", "pairs")
#: The field that holds each run-time activation of a shared form, by its letter.
ACTIVATION_FIELDS = {"f": "activation", "g": "outer_activation"}
_LETTERS = "pqrstuvz"  # the shortest names for operands


def _name(name: str) -> Node:
    return Node("name", value=name)


def _activation(letter: str, argument: Node) -> Node:
    return Node("activation", (argument,), letter)


#: One kernel serves every formula that is one of these for some activations f and g, or none.
SHARED_FORMS = {
    "plain": _activation("f", _name("acc")),
    "residual": _activation("g", Node("+", (_activation("f", _name("acc")), _name("x0")))),
    "gated": Node("*", (_activation("f", _name("gate")), _name("up"))),
}


@dataclass(frozen=True)
class Form:
    """A formula whose operands are named x0, x1 and so on, with the kind of each. `gating` is None with no gate."""

    tree: Node
    kinds: tuple[str, ...]
    gating: str | None = None

    @classmethod
    def of(cls, formula: Formula, kinds: Mapping[str, str], gating: str = GATINGS[0]) -> "Form":
        ordered = tuple(kinds[name] for name in formula.operands)
        return cls(_compiled(formula)[0], ordered, gating if formula.is_gated else None)

    @property
    def text(self) -> str:
        return str(self.tree)

    @property
    def shared_name(self) -> str | None:
        return next((name for name, tree in SHARED_FORMS.items() if tree == self.tree), None)

    def example_keys(self) -> dict[str, Any]:
        return example_keys(self.text, self.kinds, self.gating)

    def __str__(self) -> str:
        return "; ".join(filter(None, (self.text, ", ".join(self.kinds), self.gating)))


def activations_of(formula: Formula) -> dict[str, str]:
    """The run-time activations that make its form into this formula, by field."""
    chosen = _compiled(formula)[1]
    return {field: chosen.get(letter, ACTIVATIONS[0]) for letter, field in ACTIVATION_FIELDS.items()}


@lru_cache(maxsize=256)
def _compiled(formula: Formula) -> tuple[Node, dict[str, str]]:
    tree = formula.tree.renamed({name: f"x{index}" for index, name in enumerate(formula.operands)})
    for shared in SHARED_FORMS.values():
        if (chosen := _match(shared, tree)) is not None:
            return shared, chosen
    return tree, {}


def _match(pattern: Node, tree: Node) -> dict[str, str] | None:
    if pattern.operator == "activation":
        name, inner = (tree.operator, tree.arguments[0]) if tree.operator in ACTIVATIONS else (ACTIVATIONS[0], tree)
        chosen = _match(pattern.arguments[0], inner)
        return None if chosen is None else {**chosen, pattern.value: name}
    if not pattern.arguments or pattern.operator != tree.operator:
        return {} if pattern == tree else None
    for arguments in (tree.arguments, tree.arguments[::-1]):  # a sum or a product has the same bits either way round
        left, right = map(_match, pattern.arguments, arguments)
        if left is not None and right is not None:
            return left | right
    return None


def example_keys(text: str | None, kinds: Sequence[str], gating: str | None, **activations: str) -> dict[str, Any]:
    """The keywords of a problem that has the form of this text. `f=` and `g=` choose a shared form's activations."""
    if not text:
        return {}
    if text == str(SHARED_FORMS["plain"]) and activations.get("f", ACTIVATIONS[0]) == ACTIVATIONS[0]:
        activations["f"] = ACTIVATIONS[1]  # or no formula would be left
    formula = re.sub(r"\b[fg](?=\()", lambda letter: activations.get(letter[0], "").removeprefix(ACTIVATIONS[0]), text)
    names = [f"x{index}" for index in range(len(kinds))]
    if len(formula) > LONGEST_FORMULA:  # its user's own spelling was within the limit, and this one is no longer
        formula = re.sub(r"\b\d[\d.]*(e[-+]\d+)?", _shortest_number, formula).replace(" ", "")
        formula, names = re.sub(r"\bx(\d)", lambda name: _LETTERS[int(name[1])], formula), list(_LETTERS)
    keys = {"epilogue": formula, "operands": ",".join(map(":".join, zip(names, kinds, strict=False)))}
    return keys | {"gating": gating} if gating else keys


def _shortest_number(number: re.Match[str]) -> str:
    _, digits, exponent = Decimal(number[0]).normalize().as_tuple()
    return min(re.sub(r"^0\.", ".", number[0]), f"{''.join(map(str, digits))}e{exponent}", key=len)
