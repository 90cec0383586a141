"""Symbolic arithmetic over a problem's fields, written with Python's operators.

`&`, `|` and `~` are logical. A condition is no number: turn it into one with `where(condition, 1, 0)`. `/` gives a
float, and dividing by zero gives zero. Every function here also takes plain numbers, and then gives one.
"""

from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any, TypeAlias, TypeVar, overload

from tilewright.manifest.expressions import OPERATORS


def _operator(name: str, *, swapped: bool = False) -> Callable[["Term", "Value"], "Term"]:
    return lambda self, other: Term(name, other, self) if swapped else Term(name, self, other)


class Term:
    """One operator of `tilewright.expressions` and its operands, or with the operator "name", a field or parameter."""

    __slots__ = ("operands", "operator")

    def __init__(self, operator: str, *operands: Any) -> None:
        self.operator = operator
        self.operands = operands

    __add__, __radd__ = _operator("add"), _operator("add", swapped=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swapped=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swapped=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swapped=True)
    __floordiv__, __rfloordiv__ = _operator("floor_div"), _operator("floor_div", swapped=True)
    __mod__, __rmod__ = _operator("mod"), _operator("mod", swapped=True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", swapped=True)
    __and__, __rand__ = _operator("and"), _operator("and", swapped=True)
    __or__, __ror__ = _operator("or"), _operator("or", swapped=True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", swapped=True)
    __le__, __ge__ = _operator("le"), _operator("le", swapped=True)
    __hash__ = object.__hash__

    def __eq__(self, other: Any) -> "Term":  # type: ignore[override]
        return Term("eq", self, other)

    def __ne__(self, other: Any) -> "Term":  # type: ignore[override]
        return Term("ne", self, other)

    def __neg__(self) -> "Term":
        return Term("sub", 0, self)

    def __abs__(self) -> "Term":
        return Term("abs", self)

    def __invert__(self) -> "Term":
        return Term("not", self)

    def __bool__(self) -> bool:
        raise TypeError("a term has no value until there is a problem: use where(), &, | and ~")

    def __repr__(self) -> str:
        if self.operator == "name":
            return str(self.operands[0])
        return f"{self.operator}({', '.join(map(repr, self.operands))})"


#: Each is known now, or only once there is a problem.
Value: TypeAlias = Term | int | float
Condition: TypeAlias = Term | bool


def field(name: str) -> Term:
    """One of the numbers in `problem.fields()`."""
    return Term("name", name)


#: Compute units of the device; on the CPU, threads. Selection sees the target's nominal count on the CPU.
UNITS = field("units")
#: The most shared memory that the device gives one block.
SHARED_LIMIT = field("shared_limit")
DETERMINISTIC = field("deterministic")
BATCH_INVARIANT = field("batch_invariant")


_Then = TypeVar("_Then")
_Otherwise = TypeVar("_Otherwise")


def _apply(name: str, *operands: Value) -> Value:
    if any(isinstance(operand, Term) for operand in operands):
        return Term(name, *operands)
    result: Value = OPERATORS[name](*operands)
    return result


def where(condition: Value, then: _Then, otherwise: _Otherwise) -> _Then | _Otherwise | Term:
    if not isinstance(condition, Term):
        return then if condition else otherwise
    return then if then is otherwise else Term("if", condition, then, otherwise)


@overload
def ceil_div(dividend: float, divisor: float) -> int: ...
@overload
def ceil_div(dividend: Value, divisor: Value) -> Value: ...
def ceil_div(dividend: Value, divisor: Value) -> Value:
    return _apply("ceil_div", dividend, divisor)


def tightest(*limits: Value) -> Value:
    """A time that several limits bound: their 4-norm. Those that are nearly as tight as the worst hinder each other."""
    squares = [each * each for each in limits]
    first, *rest = (each * each for each in squares)
    return sum(rest, first) ** 0.25


@overload
def round_up(value: float, multiple: int) -> int: ...
@overload
def round_up(value: Value, multiple: Value) -> Value: ...
def round_up(value: Value, multiple: Value) -> Value:
    return ceil_div(value, multiple) * multiple


def minimum(*values: Value) -> Value:
    return reduce(lambda a, b: _apply("min", a, b), values)


def maximum(*values: Value) -> Value:
    return reduce(lambda a, b: _apply("max", a, b), values)


def all_of(*conditions: Condition) -> Condition:
    return reduce(lambda a, b: where(a, b, False) if not isinstance(a, Term) else a & b, (True, *conditions))


def any_of(*conditions: Condition) -> Condition:
    return reduce(lambda a, b: where(a, True, b) if not isinstance(a, Term) else a | b, (False, *conditions))


def negation(condition: Value) -> Condition:
    return ~condition if isinstance(condition, Term) else not condition


def magnitude(value: Value) -> Value:
    return _apply("abs", value)


def floor(value: Value) -> Value:
    return _apply("floor", value)


def gcd(first: Value, second: Value) -> Value:
    return _apply("gcd", first, second)


def bit_length(value: Value) -> Value:
    return _apply("bit_length", value)


def multiplier_and_shift(divisor: Value) -> tuple[Value, Value]:
    """What divides 32-bit numbers by a positive divisor: the round-up method of Granlund and Montgomery."""
    shift = bit_length(divisor - 1)
    return (2**shift - divisor) * 2**32 // divisor + 1, shift


def float_bits(value: Value) -> Value:
    """The bits of a float64, as an i64."""
    return _apply("float_bits", value)


def evaluate(value: Any, fields: Mapping[str, Any]) -> Any:
    """A term's value. Raises `KeyError` where it reads a name that `fields` lacks; a parameter is named `%name`."""
    known: dict[int, Any] = {}

    def visit(node: Any) -> Any:
        if not isinstance(node, Term):
            return node
        if node.operator == "name":
            return fields[node.operands[0]]
        if node.operator == "if":
            return visit(node.operands[1 if visit(node.operands[0]) else 2])
        if id(node) not in known:
            known[id(node)] = OPERATORS[node.operator](*map(visit, node.operands))
        return known[id(node)]

    return visit(value)
