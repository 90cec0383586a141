"""A ranking's program as one Python function on floats, for a kind that has few instances.

A NumPy step costs as much as some fifty operations on floats, and the steps of a few dozen instances are shorter than
that. The function also skips what only refused instances need. Its results have the bits of the vector's.
"""

import heapq
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from ..manifest.expressions import MOST_BRACKETS
from .program import Program

#: What the function raises where Python's floats have no answer and NumPy's do, as for the floor of a sum with NaN.
NO_ANSWER = (ArithmeticError, ValueError)

#: NumPy is quicker from about this many results in the average step, or this many instances.
_WIDE_STEP, _MANY_INSTANCES = 60, 256

#: Adding 0.0 makes a whole number a float again, so that it rounds as in the vector.
_SPELLINGS = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {divisor}",
    "floor_div": "0.0 + floor({0} / {divisor})",
    "ceil_div": "0.0 + ceil({0} / {divisor})",
    "mod": "{0} - {1} * floor({0} / {divisor})",
    "mod_by_power_of_two": "{0} % {1}",
    "pow": "sqrt(sqrt({0})) if {1} == 0.25 else pow({0}, {1})",
    "min": "{0} if {0} < {1} or {0} != {0} else {1}",
    "max": "{0} if {0} > {1} or {0} != {0} else {1}",
    "min_of_known": "{0} if {0} < {1} else {1}",
    "max_of_known": "{0} if {0} > {1} else {1}",
    "gcd": "0.0 + gcd(int({0}), int({1}))",
    "abs": "abs({0})",
    "floor": "0.0 + floor({0})",
    "bit_length": "0.0 + frexp({0})[1]",
    "lt": "{0} < {1}",
    "le": "{0} <= {1}",
    "eq": "{0} == {1}",
    "ne": "{0} != {1}",
    "not": "not {0}",
    "and": "{0} and {1}",
    "or": "{0} or {1}",
    "if": "{1} if {0} else {2}",
}
_READS = {
    name: [spelling.replace("divisor", "1").count(f"{{{at}}}") for at in range(3)]
    for name, spelling in _SPELLINGS.items()
}
_MATH = {name: getattr(math, name) for name in ("floor", "ceil", "sqrt", "pow", "gcd", "frexp", "inf", "nan")}
_CONDITIONS = ("lt", "le", "eq", "ne", "not", "and", "or")
_AS_LOGIC = {"mul": "and", "max": "or"}
#: Rules whose depths differ by less than this may share a stage. With more stages, tests of `left` outweigh the gain.
_STAGE_DEPTH = 16


class _Unrounded(float):
    """inf or NaN, which `floor` and `ceil` leave as it is."""

    __floor__ = __ceil__ = float.__pos__  # type: ignore[assignment]


class _Zero:
    """A divisor of zero that raises nothing. Recipes often have one in a branch that they do not take.

    It stands for -0.0 too, so an infinity may have another sign than in the vector. Exact arithmetic has neither.
    """

    def __rtruediv__(self, dividend: float) -> float:
        return _Unrounded(dividend * math.inf)


def is_narrow(program: Program) -> bool:
    """Whether its function would be quicker than its vector."""
    return program.size < _WIDE_STEP * len(program.steps) and len(program.results) < _MANY_INSTANCES


def as_function(program: Program) -> Callable[..., list[float]]:
    """It takes the fields, as floats, and gives the results. Only numbers enter its source."""
    names: dict[str, Any] = {**_MATH, "abs": abs, "int": int, "zero": _Zero(), "__builtins__": {}}
    exec(_with_few_variables("\n".join(_Printer(program).lines())), names)
    function: Callable[..., list[float]] = names.pop("estimates")
    return function


def _with_few_variables(source: str) -> str:
    """Gives each variable's name to another after its last mention. With thousands, most floats would be allocated."""
    parts = re.split(r"(v\d+)", source)
    mentions = parts[1::2]
    last = {name: at for at, name in enumerate(mentions)}
    free, numbers = [*range(len(last))], {}
    parameters = source.count(",", 0, source.index("\n"))  # which must all differ
    for at, name in enumerate(mentions):
        if name not in numbers:
            numbers[name] = heapq.heappop(free)
        if last[name] == at > parameters:
            heapq.heappush(free, numbers[name])
    parts[1::2] = [f"v{numbers[name]}" for name in mentions]
    return "".join(parts)


class _Printer:
    """Values go by their places in the vector, in which an operand always stands before its users.

    A set of instances is an integer with a bit for each. The variable `left` has those that no rule has refused yet.
    """

    def __init__(self, program: Program) -> None:
        known, first = program.known.tolist(), len(program.fields)
        self._fields = [f"v{place}" for place in range(first)]
        self._texts = [*self._fields, *map(repr, known)]
        self._known = {place for place, value in enumerate(known, first) if not math.isnan(value)}
        self._powers_of_two = {
            at for at, value in enumerate(known, first) if value >= 1 and math.frexp(value)[0] == 0.5
        }
        self._depths = [0] * len(self._texts)
        self._operations: dict[int, tuple[str, list[int]]] = {}
        self._truths = {place for place, value in enumerate(known, first) if value in (0, 1)}
        for operator, operands in program.steps:
            for places in operands.T.tolist():
                self._add(operator, places)
        self._refused = first + known.index(math.inf) if math.inf in known else None
        #: The instances that have each rule, and the cost of each instance.
        self._rules: dict[int, int] = defaultdict(int)
        self._costs = [self._enter(estimate, 1 << index) for index, estimate in enumerate(program.results.tolist())]
        self._everyone = (1 << len(self._costs)) - 1  # Python's `&` is slower on negative numbers

    def lines(self) -> Iterator[str]:
        blocks = self._blocks()
        # As parameters, the two commonest functions are quicker to reach.
        yield f"def estimates({', '.join([*self._fields, 'floor=floor', 'ceil=ceil'])}):"
        yield f" left = {self._everyone}"
        # An operand serves all the instances that its user does, so its block comes no later.
        for stage, users in sorted(blocks, key=lambda key: (key[0], -key[1].bit_count())):
            yield f" if left & {users}:"
            yield from blocks[stage, users]
        costs = (
            "inf" if cost == self._refused else f"{self._texts[cost]} if left & {1 << index} else inf"
            for index, cost in enumerate(self._costs)
        )
        yield f" return [{', '.join(costs)}]"

    def _add(self, operator: str, operands: list[int]) -> None:
        place = len(self._texts)
        if operator in _AS_LOGIC and self._truths.issuperset(operands):
            operator = _AS_LOGIC[operator]
        elif operator in ("min", "max") and not self._known.isdisjoint(operands):  # which needs no test for NaN
            operator, operands = f"{operator}_of_known", operands if operands[0] in self._known else operands[::-1]
        elif operator == "mod" and operands[1] in self._powers_of_two:  # whose quotient is not rounded
            operator = "mod_by_power_of_two"
        if operator in _CONDITIONS or (operator == "if" and self._truths.issuperset(operands[1:])):
            self._truths.add(place)
        self._operations[place] = operator, operands
        self._texts.append(f"v{place}")
        self._depths.append(1 + max(map(self._depths.__getitem__, operands)))

    def _enter(self, estimate: int, instance: int) -> int:
        """Notes the rules of an instance, and gives its cost."""
        operator, operands = self._operations.get(estimate, ("", []))
        if operator != "if" or operands[2] != self._refused:
            return estimate
        conditions = operands[:1]
        for condition in conditions:
            operator, parts = self._operations.get(condition, ("", []))
            if operator == "and":
                conditions += parts
            else:
                self._rules[condition] |= instance
        return operands[1]

    def _blocks(self) -> dict[tuple[int, int], list[str]]:
        """The statements, by their stage and the instances that need them.

        Shallow rules come first, then the deeper ones, then the costs, so each stage leaves less for the next. A value
        that is read once has no statement, and stands in the text of its user.
        """
        size = len(self._texts)
        users, stages, reads, nesting = [0] * size, [size] * size, [0] * size, [0] * size
        for index, cost in enumerate(self._costs):
            users[cost] |= 1 << index
            reads[cost] += 1
        for rule, instances in self._rules.items():
            users[rule] |= instances
            stages[rule] = self._depths[rule] // _STAGE_DEPTH
            reads[rule] += 1
        for place, (operator, operands) in reversed(self._operations.items()):
            for operand, count in zip(operands if reads[place] else (), _READS[operator], strict=False):
                users[operand] |= users[place]
                stages[operand] = min(stages[operand], stages[place])
                reads[operand] += count
        blocks = defaultdict(list)
        for place, (operator, operands) in self._operations.items():
            if not reads[place]:
                continue
            texts = [self._texts[each] for each in operands]
            text = _SPELLINGS[operator].format(*texts, divisor=f"({texts[-1]} or zero)")
            nested = 1 + max(map(nesting.__getitem__, operands))
            if reads[place] == 1 and nested < MOST_BRACKETS:
                self._texts[place], nesting[place] = f"({text})", nested
            else:
                blocks[stages[place], users[place]].append(f"  v{place} = {text}")
        for rule, instances in self._rules.items():
            blocks[stages[rule], instances].append(
                f"  if not {self._texts[rule]}: left &= {self._everyone - instances}"
            )
        return blocks
