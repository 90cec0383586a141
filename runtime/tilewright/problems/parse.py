"""Reads the one-line form of a problem."""

import dataclasses
import difflib
import re
from collections.abc import Callable
from typing import Any, TypeAlias

from ..errors import ArgumentError, ArgumentTypeError
from ..ops.conv.problem import ConvProblem
from ..ops.gemm.problem import GemmProblem

Problem: TypeAlias = GemmProblem | ConvProblem

LONGEST_LINE = 4096
MOST_CALLS = 10**15
_KINDS: dict[str, type[Problem]] = {"gemm": GemmProblem, "conv": ConvProblem}
_SWITCH = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}
_READERS: dict[Any, tuple[Callable[[str], Any], str]] = {
    int: (int, "a whole number"),
    float: (float, "a number"),
    str: (str, "a name"),
    bool: (_SWITCH.__getitem__, "0 or 1"),
    tuple[int, ...]: (lambda text: tuple(map(int, re.split("[x\N{MULTIPLICATION SIGN}]", text))), "sizes such as 3x3"),
}


def parse_problem(line: str) -> Problem:
    """Reads a line such as `gemm m=8 n=2048 k=9224 dtype=f16`. A `#` comment and `count=` are passed over."""
    return parse_counted(line)[0]


def parse_counted(line: str) -> tuple[Problem, int]:
    """Reads a line of a workload: the problem, and how often it is called."""
    if not isinstance(line, str):
        raise ArgumentTypeError(f"a problem is a line of text, not {type(line).__name__}")
    if len(line) > LONGEST_LINE:
        raise ArgumentError(f"a problem line has at most {LONGEST_LINE} characters, not {len(line)}")
    op, *words = re.sub(r"\s*=\s*", "=", line.partition("#")[0].lower()).split() or [""]
    if op not in _KINDS:
        raise ArgumentError(f"a problem starts with gemm or conv, not {op!r}; for example: gemm m=64 n=64 k=64")
    fields = dataclasses.fields(_KINDS[op])
    types: dict[str, Any] = {field.name: field.type for field in fields} | {"count": int}
    values: dict[str, Any] = {}
    for word in words:
        key, equals, text = word.rstrip(",;").partition("=")
        if not equals:
            raise ArgumentError(f"expected key=value, not {word!r}")
        if key not in types:
            near = difflib.get_close_matches(key, types, 1)
            hint = f"did you mean {near[0]}?" if near else f"the keys are {', '.join(types)}"
            raise ArgumentError(f"{op} has no key {key!r}; {hint}")
        if key in values:
            raise ArgumentError(f"{key} is given twice")
        read, expected = _READERS[types[key]]
        try:
            values[key] = read(text)
        except (ValueError, KeyError):
            raise ArgumentError(f"{key} must be {expected}, not {text!r}") from None
    missing = [field.name for field in fields if field.default is dataclasses.MISSING and field.name not in values]
    if missing:
        raise ArgumentError(f"{op} needs {', '.join(f'{key}=' for key in missing)}")
    count = values.pop("count", 1)
    if not 1 <= count <= MOST_CALLS:
        raise ArgumentError(f"count must be at least 1 and within the limit of {MOST_CALLS:,}, not {str(count)[:40]}")
    return _KINDS[op](**values), count


def as_problem(problem: Problem | str) -> Problem:
    return problem if isinstance(problem, GemmProblem | ConvProblem) else parse_problem(problem)
