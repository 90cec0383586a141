"""Reads the one-line form of a problem."""

import dataclasses
import difflib
import re
from collections.abc import Callable
from typing import Any

from ..errors import ArgumentError, ArgumentTypeError
from ..ops import PROBLEMS
from ..ops.problem import Problem, line_keys

LONGEST_LINE = 4096
MOST_CALLS = 10**15
#: Their values keep their letter case, and may stand in quotes, also those of a word processor.
TEXT_KEYS = ("epilogue", "operands")
_QUOTED = "\"[^\"]*\"|'[^']*'|\u201c.*?\u201d|\u2018.*?\u2019"
_BARE = r"\S*(?:(?<=,)\s+\w+:\S*)*"  # a space may follow the comma between two operands
_WORD = re.compile(rf"([^\s=]+)(?:\s*(=)\s*(?:({_QUOTED})[,;]?|({_BARE})))?|\S+")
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
    words = _WORD.finditer(line.partition("#")[0])
    op = next((word[0].lower() for word in words), "")
    if op not in PROBLEMS:
        names = " or ".join(PROBLEMS)
        raise ArgumentError(f"a problem starts with {names}, not {op!r}; for example: gemm m=64 n=64 k=64")
    fields = line_keys(PROBLEMS[op])
    types = {key: str if key in TEXT_KEYS else field.type for key, field in fields.items()} | {"count": int}
    values: dict[str, Any] = {}
    for word in words:
        if not word[2]:
            hint = '; a formula with spaces stands in quotes, as in epilogue="acc + skip"' * ("epilogue" in values)
            raise ArgumentError(f"expected key=value, not {word[0].lower()!r}{hint}")
        key, text = word[1].lower(), word[3][1:-1] if word[3] else word[4].rstrip(",;")
        if key not in types:
            near = difflib.get_close_matches(key, types, 1)
            hint = f"did you mean {near[0]}?" if near else f"the keys are {', '.join(types)}"
            raise ArgumentError(f"{op} has no key {key!r}; {hint}")
        if key in values:
            raise ArgumentError(f"{key} is given twice")
        read, expected = _READERS[types[key]]
        try:
            values[key] = read(text if key in TEXT_KEYS else text.lower())
        except (ValueError, KeyError):
            raise ArgumentError(f"{key} must be {expected}, not {text!r}") from None
    missing = [key for key, field in fields.items() if field.default is dataclasses.MISSING and key not in values]
    if missing:
        raise ArgumentError(f"{op} needs {', '.join(f'{key}=' for key in missing)}")
    count = values.pop("count", 1)
    if not 1 <= count <= MOST_CALLS:
        raise ArgumentError(f"count must be at least 1 and within the limit of {MOST_CALLS:,}, not {str(count)[:40]}")
    return PROBLEMS[op](**values), count


def as_problem(problem: Problem | str) -> Problem:
    return problem if isinstance(problem, Problem) else parse_problem(problem)
