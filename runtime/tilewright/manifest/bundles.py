"""Evaluates several trees in one call: by their closures at first, and as one Python function once it is used often.

The function takes a fifth of the closures' time, but making it takes as long as some tens of their runs.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from .expressions import OPERATORS, Compiler, Scope

#: A bundle becomes a function at this use.
USES_AS_CLOSURES = 6

#: As `OPERATORS` and their closures have them. All others are called.
_SPELLINGS = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "lt": "{0} < {1}",
    "le": "{0} <= {1}",
    "eq": "{0} == {1}",
    "ne": "{0} != {1}",
    "not": "not {0}",
    "and": "{1} if {0} else False",
    "or": "True if {0} else {1}",
    "if": "{1} if {0} else {2}",
}
_QUOTIENTS = {"div": "{0} / {1}", "floor_div": "{0} // {1}", "ceil_div": "-(-{0} // {1})", "mod": "{0} % {1}"}
_EXTREMES = {"min": "<", "max": ">"}
_LARGEST_EXPONENT = 1024


class Bundle:
    """Gives the values of its trees for a scope."""

    def __init__(self, trees: Sequence[Any], compiler: Compiler) -> None:
        self._trees, self._compiler = trees, compiler
        self._closures = [compiler(tree) for tree in trees]
        self._function: Callable[[Scope], list[Any]] | None = None
        self._uses = 0

    def __call__(self, scope: Scope) -> list[Any]:
        try:
            if self._function:
                return self._function(scope)
            self._uses += 1
            if self._uses == USES_AS_CLOSURES:
                self._function = as_function(self._trees, self._compiler)
        except Exception:  # the function also works out shared subtrees that no branch reads, and those may fail
            pass
        return [closure(scope) for closure in self._closures]


def as_function(trees: Sequence[Any], compiler: Compiler) -> Callable[[Scope], list[Any]]:
    """A manifest's names and values enter the source only as literals, so none of its text is run."""
    printer = _Printer(compiler)
    results = ", ".join(map(printer.expression, trees))
    names: dict[str, Any] = {f"call_{name}": function for name, function in OPERATORS.items()}
    names |= {"call_pow": _power, "inf": math.inf, "nan": math.nan, "__builtins__": {}}
    exec("\n ".join(["def values(scope):", *printer.statements, f"return [{results}]"]), names)
    function: Callable[[Scope], list[Any]] = names.pop("values")
    return function


def _power(base: float, exponent: float) -> Any:
    if exponent > _LARGEST_EXPONENT:
        raise OverflowError  # a power of integers could take for ever
    return base**exponent


class _Printer:
    """Each name becomes a variable, which a statement sets."""

    def __init__(self, compiler: Compiler) -> None:
        self.statements: list[str] = []
        self._compiler = compiler
        self._variables: dict[str, str] = {}
        self._temporaries = 0

    def expression(self, tree: Any) -> str:
        if isinstance(tree, str):
            return self._variables.get(tree) or self._define(tree)
        if not isinstance(tree, list):
            return repr(tree)
        if tree[0] == "text":
            return repr(tree[1])
        name, operands = tree[0], [self.expression(each) for each in tree[1:]]
        if name in _QUOTIENTS:
            first, divisor = self._read_twice(operands[1])
            return f"({_QUOTIENTS[name].format(operands[0], divisor)} if {first} else 0)"
        if name in _EXTREMES:
            (first_a, a), (first_b, b) = map(self._read_twice, operands)
            return f"({a} if {first_a} {_EXTREMES[name]} {first_b} else {b})"
        if name in _SPELLINGS:
            return f"({_SPELLINGS[name].format(*operands)})"
        if name not in OPERATORS:
            raise KeyError(name)
        return f"call_{name}({', '.join(operands)})"

    def _define(self, name: str) -> str:
        value = self.expression(self._compiler.shared(name)) if name[0] == "@" else f"scope[{name!r}]"
        variable = self._variables[name] = f"v{len(self._variables)}"
        self.statements.append(f"{variable} = {value}")
        return variable

    def _read_twice(self, expression: str) -> tuple[str, str]:
        """How to read it the first time, and the second."""
        if not expression.endswith(")"):
            return expression, expression
        self._temporaries += 1
        return f"(t{self._temporaries} := {expression})", f"t{self._temporaries}"
