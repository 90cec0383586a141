"""Evaluates several trees in one call: by their closures at first, and as one Python function once it is used often.

The function takes a fifth of the closures' time, but making it takes as long as some tens of their runs.
"""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from .expressions import MOST_BRACKETS, OPERATORS, Closure, Compiler, Scope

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
    "bit_length": "int({0}).bit_length()",
}
_QUOTIENTS = {"div": "{0} / {1}", "floor_div": "{0} // {1}", "ceil_div": "-(-{0} // {1})", "mod": "{0} % {1}"}
_EXTREMES = {"min": "<", "max": ">"}
_LARGEST_EXPONENT = 1024
_NO_DEFAULTS: Mapping[str, Any] = {}


class Guarded(NamedTuple):
    """It stands among a bundle's trees. Its value is the list of its own trees' values, or None unless `when` holds."""

    when: Any
    trees: Sequence[Any]


class Bundle:
    """Gives the values of its trees for a scope.

    `defaults` has a tree for each name that the scope may lack. These are set there first, in order, as whole numbers.
    """

    def __init__(self, trees: Sequence[Any], compiler: Compiler, defaults: Mapping[str, Any] = _NO_DEFAULTS) -> None:
        self._trees, self._compiler, self._defaults = trees, compiler, defaults
        self._default_closures = [(name, compiler(tree)) for name, tree in defaults.items()]
        self._closure = _closure_of(Guarded(1, trees), compiler)
        self._function: Callable[[Scope], list[Any]] | None = None
        self._uses = 0

    def __call__(self, scope: Scope) -> list[Any]:
        try:
            if self._function:
                return self._function(scope)
            self._uses += 1
            if self._uses == USES_AS_CLOSURES:
                self._function = as_function(self._trees, self._compiler, self._defaults)
        except Exception:  # the function also works out shared subtrees that no branch reads, and those may fail
            pass
        for name, default in self._default_closures:
            if name not in scope:
                scope[name] = int(default(scope))
        values: list[Any] = self._closure(scope)
        return values


def _closure_of(tree: Any, compiler: Compiler) -> Closure:
    """What a guard holds is compiled when it first opens."""
    if not isinstance(tree, Guarded):
        return compiler(tree)
    when, closures = compiler(tree.when), cache(lambda: [_closure_of(each, compiler) for each in tree.trees])
    return lambda scope: [closure(scope) for closure in closures()] if when(scope) else None


def as_function(
    trees: Sequence[Any], compiler: Compiler, defaults: Mapping[str, Any] = _NO_DEFAULTS
) -> Callable[[Scope], list[Any]]:
    """A manifest's names and values enter the source only as literals, so none of its text is run."""
    printer = _Printer(compiler, [*defaults.values(), *trees])
    for name, tree in defaults.items():
        printer.default(name, tree)
    results = printer.listed(trees)
    names: dict[str, Any] = {f"call_{name}": function for name, function in OPERATORS.items()}
    names |= {"call_pow": _power, "int": int, "inf": math.inf, "nan": math.nan, "__builtins__": {}}
    exec("\n ".join(["def values(scope):", *printer.statements, f"return {results}"]), names)
    function: Callable[[Scope], list[Any]] = names.pop("values")
    return function


def _power(base: float, exponent: float) -> Any:
    if exponent > _LARGEST_EXPONENT:
        raise OverflowError  # a power of integers could take for ever
    return base**exponent


class _Printer:
    """A name that the trees read more than once becomes a variable, which a statement sets."""

    def __init__(self, compiler: Compiler, trees: Sequence[Any]) -> None:
        self.statements: list[str] = []
        self._compiler = compiler
        self._variables: dict[str, str] = {}
        self._count = 0
        self._reads: Counter[str] = Counter()
        self._count_reads(trees)

    def default(self, name: str, tree: Any) -> None:
        value = self.expression(tree)
        self.statements.append(f"if {name!r} not in scope: scope[{name!r}] = int({value})")

    def listed(self, trees: Sequence[Any]) -> str:
        """Guarded trees come last, and those whose guard is a number first of them, so that they share the most."""
        texts = {at: self.expression(tree) for at, tree in enumerate(trees) if not isinstance(tree, Guarded)}
        guarded = [at for at in range(len(trees)) if at not in texts]
        for at in sorted(guarded, key=lambda at: not isinstance(trees[at].when, int)):
            texts[at] = self._guarded(*trees[at])
        return f"[{', '.join(texts[at] for at in range(len(trees)))}]"

    def expression(self, tree: Any) -> str:
        if isinstance(tree, str):
            return self._variables.get(tree) or self._define(tree)
        if not isinstance(tree, list):
            return repr(tree)
        if tree[0] == "text":
            return repr(tree[1])
        name, operands = tree[0], [self.expression(each) for each in tree[1:]]
        if name in _QUOTIENTS:
            if isinstance(tree[2], int | float) and tree[2]:
                return f"({_QUOTIENTS[name].format(*operands)})"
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

    def _count_reads(self, trees: Sequence[Any]) -> None:
        for tree in trees:
            if isinstance(tree, Guarded):
                self._count_reads([tree.when, *tree.trees])
            elif isinstance(tree, list) and tree[0] != "text":
                self._count_reads(tree[1:])
            elif isinstance(tree, str):
                self._reads[tree] += 1
                if tree[0] == "@" and self._reads[tree] == 1:
                    self._count_reads([self._compiler.shared(tree)])

    def _guarded(self, when: Any, trees: Sequence[Any]) -> str:
        if isinstance(when, int):
            return self.listed(trees) if when else "None"
        condition, outer, variables = self.expression(when), self.statements, self._variables.copy()
        self.statements, result = [], self._fresh()
        values = self.listed(trees)
        inner = [*self.statements, f"{result} = {values}"]
        self.statements = [*outer, f"{result} = None", f"if {condition}:", *(f" {each}" for each in inner)]
        self._variables = variables  # those of the block may not have been set
        return result

    def _fresh(self) -> str:
        self._count += 1
        return f"v{self._count}"

    def _define(self, name: str) -> str:
        value = self.expression(self._compiler.shared(name)) if name[0] == "@" else f"scope[{name!r}]"
        if self._reads[name] == 1 and value.count("(") < MOST_BRACKETS:
            return value
        variable = self._variables[name] = self._fresh()
        self.statements.append(f"{variable} = {value}")
        return variable

    def _read_twice(self, expression: str) -> tuple[str, str]:
        """How to read it the first time, and the second."""
        if not expression.endswith(")"):
            return expression, expression
        variable = self._fresh()
        return f"({variable} := {expression})", variable
