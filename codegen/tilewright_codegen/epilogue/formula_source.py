"""Prints a form's tree as C++. Nothing of the user's text is copied: only operators, functions and numbers."""

from dataclasses import dataclass, field

import numpy as np

from tilewright.epilogue import Node
from tilewright.epilogue.form import ACTIVATION_FIELDS

_ARITHMETIC = ("+", "-", "*", "/")


@dataclass
class Step:
    """One pass over a run of values: a run-time `activation`, or `statements` and then `result` for each value."""

    activation: str | None = None
    result: str = ""
    statements: list[str] = field(default_factory=list)


def formula_steps(tree: Node, product: str, real_type: str) -> list[Step]:
    """The passes that leave the formula's values in the array named `product`."""
    if tree.operator == "name" and tree.value == product:
        return []
    if tree.operator == "activation":
        return [*formula_steps(tree.arguments[0], product, real_type), Step(ACTIVATION_FIELDS[tree.value])]
    before: list[Step] = []
    if tree.arguments and tree.arguments[0].operator == "activation":
        before = formula_steps(tree.arguments[0], product, real_type)
        tree = tree._replace(arguments=(Node("name", value=product), *tree.arguments[1:]))
    step = Step()
    step.result = _expression(tree, real_type, step.statements)
    return [*before, step]


def _expression(node: Node, real_type: str, statements: list[str]) -> str:
    if node.operator == "name":
        return f"{node.value}[i]"
    if node.operator == "number":
        return repr(node.value) if real_type == "f64" else f"{np.float32(node.value)!s}f"
    parts = [_expression(argument, real_type, statements) for argument in node.arguments]
    if node.operator not in (*_ARITHMETIC, "negate", "compare"):
        return f"{node.operator}_of({', '.join(parts)})"
    parts = [
        f"({part})" if argument.operator in (*_ARITHMETIC, "negate") else part
        for part, argument in zip(parts, node.arguments, strict=True)
    ]
    if node.operator != "compare":
        return f"-{parts[0]}" if node.operator == "negate" else f" {node.operator} ".join(parts)
    for middle in range(1, len(parts) - 1):  # each is compared twice, and worked out once
        statements.append(f"const Real middle_{len(statements)} = {parts[middle]};")
        parts[middle] = f"middle_{len(statements) - 1}"
    return f"Real({' && '.join(map(' '.join, zip(parts, node.value, parts[1:], strict=False)))})"
