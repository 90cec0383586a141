"""The manifest's arithmetic language, turned into closures.

A tree is a number, a name, `["text", string]` or `[operator, operand, ...]`. A name is a field of the problem, a launch
parameter (`%split_k`), one of the instance's constants (`$0`) or a shared subtree (`@0`). A tree runs exactly
on Python's numbers; `ranking` runs those of many instances at once, on arrays.
"""

import math
import operator
import struct
from collections.abc import Callable, Sequence
from typing import Any

Scope = dict[str, Any]
Closure = Callable[[Scope], Any]

#: For trees that are spelled as Python, whose parser takes no more than 200 nested brackets.
MOST_BRACKETS = 40

#: A number divided by zero gives zero, so k = 0 needs no case.
OPERATORS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": lambda a, b: a / b if b else 0,
    "floor_div": lambda a, b: a // b if b else 0,
    "ceil_div": lambda a, b: -(-a // b) if b else 0,
    "mod": lambda a, b: a % b if b else 0,
    "pow": operator.pow,
    "min": lambda a, b: a if a < b else b,
    "max": lambda a, b: a if a > b else b,
    "gcd": math.gcd,
    "abs": abs,
    "floor": math.floor,
    "bit_length": lambda a: int(a).bit_length(),
    "float_bits": lambda a: struct.unpack("q", struct.pack("d", a))[0],
    "lt": operator.lt,
    "le": operator.le,
    "eq": operator.eq,
    "ne": operator.ne,
    "not": operator.not_,
    "and": lambda a, b: bool(a and b),
    "or": lambda a, b: bool(a or b),
    "if": lambda condition, a, b: a if condition else b,
}


class Compiler:
    """Compiles the trees of one manifest, whose `shared` subtrees are given."""

    def __init__(self, shared: Sequence[Any]) -> None:
        self._shared = shared
        self._closures: dict[str, Closure] = {}
        self._varying: dict[str, bool] = {}

    def __call__(self, tree: Any) -> Closure:
        if isinstance(tree, str):
            if tree[0] != "@":
                return operator.itemgetter(tree)
            if tree not in self._closures:
                self._closures[tree] = self._remembered(tree)
            return self._closures[tree]
        if not isinstance(tree, list):
            return lambda _: tree
        name, *operands = tree
        if name == "text":
            return lambda _: operands[0]
        closures = [self(operand) for operand in operands]
        if name in ("if", "and", "or"):
            return _lazy(name, operands, *closures)
        return _applied(OPERATORS[name], operands, closures)

    def shared(self, name: str) -> Any:
        return self._shared[int(name.removeprefix("@"))]

    def varies(self, tree: Any) -> bool:
        """Whether a tree reads a constant or a parameter, and so differs between instances."""
        if isinstance(tree, list):
            return tree[0] != "text" and any(map(self.varies, tree[1:]))
        if not isinstance(tree, str) or tree[0] != "@":
            return isinstance(tree, str) and tree[0] in "$%"
        if tree not in self._varying:
            self._varying[tree] = self.varies(self.shared(tree))
        return self._varying[tree]

    def _remembered(self, name: str) -> Closure:
        compute = self(self.shared(name))

        def remembered(scope: Scope) -> Any:
            value = scope.get(name)
            if value is None:
                value = scope[name] = compute(scope)
            return value

        return remembered


def _name(tree: Any) -> str:
    """Most operands are names whose value the scope has. Looking there first spares a call, unless that value is 0."""
    return tree if isinstance(tree, str) else ""


def _lazy(name: str, trees: Sequence[Any], first: Closure, second: Closure, *rest: Closure) -> Closure:
    a, b, c = map(_name, (trees[0], trees[1], trees[-1]))
    if name == "and":
        return lambda scope: second(scope) if scope.get(a) or first(scope) else False
    if name == "or":
        return lambda scope: True if scope.get(a) or first(scope) else second(scope)
    (third,) = rest
    return lambda scope: (scope.get(b) or second(scope)) if first(scope) else (scope.get(c) or third(scope))


def _applied(function: Callable[..., Any], trees: Sequence[Any], operands: Sequence[Closure]) -> Closure:
    if len(operands) != 2:
        (only,) = operands
        return lambda scope: function(only(scope))
    (first, second), (left, right) = operands, trees
    if isinstance(right, int | float):
        if isinstance(left, str):
            return lambda scope: function(scope.get(left) or first(scope), right)
        return lambda scope: function(first(scope), right)
    a, b = _name(left), _name(right)
    if a and b:
        return lambda scope: function(scope.get(a) or first(scope), scope.get(b) or second(scope))
    return lambda scope: function(first(scope), second(scope))
