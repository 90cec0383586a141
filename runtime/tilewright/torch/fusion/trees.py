"""Formulas as they come out of a graph: PyTorch spells an activation out, and these find it again."""

import math
from collections.abc import Iterator, Mapping

from ...epilogue import FUNCTIONS, Node, parse_formula
from ...epilogue.formula import PRODUCT_NAMES

Bindings = dict[str, Node]

#: PyTorch and its users write constants such as sqrt(2 / pi) to different lengths. This is f32's rounding.
_TOLERANCE = 2e-7


def name(text: str) -> Node:
    return Node("name", value=text)


def number(value: float) -> Node:
    return Node("number", value=float(value))


def apply(operator: str, *arguments: Node, signs: tuple[str, ...] | None = None) -> Node:
    """A node over simplified arguments, itself simplified."""
    tree = Node(operator, arguments, signs)
    if operator in ("*", "/") and arguments[1] == number(1):
        return arguments[0]
    for pattern, function in _SPELLINGS:
        if (found := next(matches(pattern, tree, {}), None)) is not None:
            return Node(function, tuple(found[each] for each in FUNCTIONS[function].parameters))
    return tree


def matches(pattern: Node, tree: Node, bound: Bindings) -> Iterator[Bindings]:
    """Each way to give the pattern's names a subtree. A sum or a product matches either way round."""
    if pattern.operator == "name" and pattern.value not in PRODUCT_NAMES:
        if bound.get(pattern.value, tree) == tree:
            yield bound | {pattern.value: tree}
    elif (pattern.operator, tree.operator) == ("negate", "number"):
        yield from matches(pattern.arguments[0], number(-tree.value), bound)
    elif pattern.operator == tree.operator == "number":
        if math.isclose(pattern.value, tree.value, rel_tol=_TOLERANCE):
            yield bound
    elif (pattern.operator, pattern.value) == (tree.operator, tree.value):
        yield from _all_match(pattern.arguments, tree.arguments, bound)
        if tree.operator in ("+", "*"):
            yield from _all_match(pattern.arguments, tree.arguments[::-1], bound)


def _all_match(patterns: tuple[Node, ...], trees: tuple[Node, ...], bound: Bindings) -> Iterator[Bindings]:
    if not patterns:
        yield bound
        return
    for found in matches(patterns[0], trees[0], bound):
        yield from _all_match(patterns[1:], trees[1:], found)


def subtrees(tree: Node) -> Iterator[Node]:
    """From left to right, with repeats."""
    yield tree
    for each in tree.arguments:
        yield from subtrees(each)


def replaced(tree: Node, changes: Mapping[Node, Node]) -> Node:
    if tree in changes:
        return changes[tree]
    return tree._replace(arguments=tuple(replaced(each, changes) for each in tree.arguments))


def _pattern(text: str) -> Node:
    """The parser has no erf, so `abs` stands in for it."""

    def with_erf(tree: Node) -> Node:
        return Node(
            "erf" if tree.operator == "abs" else tree.operator, tuple(map(with_erf, tree.arguments)), tree.value
        )

    return with_erf(
        parse_formula(text.replace("erf", "abs"), [each for each in ("x", "low", "high") if each in text]).tree
    )


_PHI = {
    f"1 + erf(x * {math.sqrt(0.5)})": "gelu",
    f"1 + erf(x / {math.sqrt(2)})": "gelu",
    f"1 + tanh({math.sqrt(2 / math.pi)} * (x + 0.044715 * (x * x * x)))": "gelu_tanh",
    f"1 + tanh(x * {math.sqrt(2 / math.pi)} * (1 + 0.044715 * x * x))": "gelu_tanh",
}
_SPELLINGS = [
    (_pattern(text), function)
    for text, function in {
        "x / (1 + exp(-x))": "silu",
        "x * sigmoid(x)": "silu",
        "minimum(maximum(x, low), high)": "clamp",
        **{
            f"{half} * ({phi}){close}": function
            for phi, function in _PHI.items()
            for half, close in (("0.5 * x", ""), ("x * (0.5", ")"))
        },
    }.items()
]
