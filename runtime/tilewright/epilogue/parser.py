"""Reads a formula's text into a tree. The text is never run."""

import ast
import difflib
import re
from collections.abc import Collection, Iterable
from functools import lru_cache
from itertools import accumulate

from ..checks import finite_number
from ..errors import ArgumentError, ArgumentTypeError
from .formula import PRODUCT_NAMES, Formula, Node
from .functions import FUNCTIONS

LONGEST_FORMULA, MOST_OPERANDS, MOST_LEVELS = 1000, 8, 32

_ARITHMETIC = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/"}
_COMPARISONS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="}
_OTHER_NAMES = {"min": "minimum", "max": "maximum", "clip": "clamp", "swish": "silu", "fabs": "abs"}
_FOREIGN = re.compile(r"[^\w\s.,()+\-*/<>=!]|[^\x00-\x7f\s]|(?<![\w.])[\d.][\w.]*?(?:and|or|if|in|is|else|for|not)")
_GRAMMAR = "a formula has only names, numbers, + - * /, comparisons and calls such as relu(x)"
_TOO_DEEP = f"it is nested past the limit of {MOST_LEVELS} levels"


def parse_formula(text: str, operands: Iterable[str] = ()) -> Formula:
    """`operands` are the names that the caller gives beside the formula. It must use all of them, and no others."""
    if not isinstance(text, str):
        raise ArgumentTypeError(f"an epilogue is a formula such as 'relu(acc + skip)', not {type(text).__name__}")
    if len(text) > LONGEST_FORMULA:
        raise ArgumentError(f"a formula has at most {LONGEST_FORMULA:,} characters, not {len(text):,}")
    return _parsed(text, tuple(operands))


@lru_cache(maxsize=256)
def _parsed(text: str, operands: tuple[str, ...]) -> Formula:
    if len(operands) > MOST_OPERANDS:
        raise ArgumentError(f"a formula has at most {MOST_OPERANDS} operands, not {len(operands)}")
    for name in operands:
        if not (isinstance(name, str) and name.isascii() and name.isidentifier()):
            raise ArgumentError(f"an operand's name is letters, digits and _, not {name!r:.60}")
        if name in PRODUCT_NAMES or name in FUNCTIONS:
            raise ArgumentError(f"{name} has a meaning in every formula; give the operand another name")
    tree = _Reader(text, operands).tree()
    names = dict.fromkeys(tree.names())
    if unused := [name for name in operands if name not in names]:
        raise ArgumentError(f"the formula {text!r} does not use the operand {', '.join(unused)}")
    # The standard spelling is read again from problem lines, so it must not outgrow the limit.
    spelled = str(tree) if len(str(tree)) <= LONGEST_FORMULA else "".join(text.split())
    used = tuple(name for name in names if name not in PRODUCT_NAMES)
    return Formula(spelled, tree, used, is_gated="gate" in names or "up" in names)


class _Reader:
    def __init__(self, text: str, operands: Collection[str]) -> None:
        self._text, self._operands = text, operands
        self._indent = len(text) - len(text.lstrip())
        self._product: str | None = None  # the first of the product's names that was read

    def tree(self) -> Node:
        if not self._text.strip():
            raise ArgumentError("the formula is empty; leave the epilogue out, or write acc")
        if foreign := _FOREIGN.search(self._text):
            raise self._fault(foreign.start(), f"{foreign[0]!r} has no meaning; {_GRAMMAR}")
        for at, depth in enumerate(accumulate((each == "(") - (each == ")") for each in self._text)):
            if depth > MOST_LEVELS:
                raise self._fault(at, _TOO_DEEP)
        try:
            expression = ast.parse(re.sub(r"\s", " ", self._text.strip()), mode="eval").body
        except SyntaxError as error:
            at = self._indent + error.offset - 1 if error.offset else len(self._text.rstrip())
            raise self._fault(at, error.msg) from None
        except (RecursionError, MemoryError):
            raise self._fault(0, _TOO_DEEP) from None
        return self._node(expression, 0)

    def _node(self, syntax: ast.expr, depth: int) -> Node:
        at = self._indent + syntax.col_offset

        def nodes(*arguments: ast.expr) -> tuple[Node, ...]:
            if depth >= MOST_LEVELS:
                raise self._fault(at, _TOO_DEEP)
            return tuple(self._node(argument, depth + 1) for argument in arguments)

        match syntax:
            case ast.Constant(value=int() | float() as number) if not isinstance(number, bool):
                try:
                    return Node("number", value=finite_number("a number", number))
                except ArgumentError:
                    raise self._fault(at, "this number does not fit f32") from None
            case ast.Name(id=name):
                return self._name(name, at)
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return Node("negate", nodes(operand))
            case ast.UnaryOp(op=ast.UAdd(), operand=operand):
                return nodes(operand)[0]
            case ast.BinOp(left=left, op=sign, right=right) if type(sign) in _ARITHMETIC:
                return Node(_ARITHMETIC[type(sign)], nodes(left, right))
            case ast.BinOp(left=left):
                found = re.compile(r"\*\*|//|<<|>>").search(self._text, self._indent + (left.end_col_offset or 0))
                raise self._fault(found.start() if found else at, f"this operator is unknown; {_GRAMMAR}")
            case ast.Compare(left=left, ops=signs, comparators=rest) if set(map(type, signs)) <= _COMPARISONS.keys():
                return Node("compare", nodes(left, *rest), tuple(_COMPARISONS[type(each)] for each in signs))
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=keywords):
                if name not in FUNCTIONS:
                    raise self._fault(at, f"there is no function {name}; {_nearest(name, FUNCTIONS, 'the functions')}")
                if keywords or len(arguments) != len(FUNCTIONS[name].parameters):
                    raise self._fault(at, f"{name} is called as {_usage(name)}, with no keywords")
                return Node(name, nodes(*arguments))
            case ast.Call(func=ast.Attribute(attr=name)):
                raise self._fault(at, f"a function has no prefix; {_nearest(name, FUNCTIONS, 'the functions')}")
            case ast.IfExp() | ast.BoolOp():
                raise self._fault(at, f"a choice is written {_usage('where')}")
        raise self._fault(at, _GRAMMAR)

    def _name(self, name: str, at: int) -> Node:
        if name in FUNCTIONS:
            raise self._fault(at, f"{name} is a function; write {_usage(name)}")
        if name in PRODUCT_NAMES:
            self._product = self._product or name
            if (name == "acc") != (self._product == "acc"):
                raise self._fault(at, "a formula uses either acc, or gate and up")
        elif name not in self._operands:
            hint = _nearest(name, (*self._operands, *PRODUCT_NAMES), "the names")
            raise self._fault(at, f"{name} is not among the operands; {hint}")
        return Node("name", value=name)

    def _fault(self, at: int, reason: str) -> ArgumentError:
        return ArgumentError(f"the formula {self._text!r}, at column {at + 1}: {reason}")


def _usage(name: str) -> str:
    return f"{name}({', '.join(FUNCTIONS[name].parameters)})"


def _nearest(name: str, known: Collection[str], what: str) -> str:
    near = difflib.get_close_matches(_OTHER_NAMES.get(name.lower(), name.lower()), known, 1)
    return f"did you mean {near[0]}?" if near else f"{what} are {', '.join(known)}"
