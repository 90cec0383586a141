"""Indent generated C++ by its brackets, so that templates can paste snippets anywhere."""

from __future__ import annotations

import re

_INDENT = "    "
_COMMENT_OR_STRING = re.compile(r'"(?:\\.|[^"\\\n])*"|//.*')
_BRACKET = re.compile(r"[(){}]")
_LABEL = re.compile(r"(case\b.*|default|public|private):(?!:)")


def strip_comments(source: str) -> str:
    """The source without its line comments and string literals."""
    return _COMMENT_OR_STRING.sub("", source)


def tidy(source: str) -> str:
    """Re-indent `source`, and drop trailing spaces and needless blank lines."""
    lines: list[str] = []
    inner_levels: list[int] = []  # For each open bracket, the level of the lines inside it.
    continued = False
    for line in map(str.strip, source.splitlines()):
        if not line:
            if lines and lines[-1] and not lines[-1].endswith("{"):
                lines.append("")
            continue
        if line.startswith("}") and lines and not lines[-1]:
            lines.pop()
        code = strip_comments(line).rstrip()
        level = inner_levels[-1] if inner_levels else 0
        if code.startswith(("}", ")")) or _LABEL.match(code):
            level -= 1
        elif continued:
            level += 1
        lines.append(_INDENT * level + line)
        if not code or code.startswith("#"):
            continue
        for bracket in _BRACKET.findall(code):
            if bracket in "({":
                inner_levels.append(level + 1)
            elif inner_levels:
                level = min(level, inner_levels.pop() - 1)
        continued = _continues(code)
    return "\n".join(lines).strip("\n") + "\n"


def _continues(code: str) -> bool:
    """Whether the next line is the rest of this statement, as after a `for` with no braces."""
    if code.endswith("="):
        return True
    return code == "else" or (code.endswith(")") and code.startswith(("if ", "else ", "for ")))
