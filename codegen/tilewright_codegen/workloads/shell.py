"""The words of a command line as a script or a log has them. Nothing is expanded or run."""

import re

from .calls import MalformedError

VARIABLE = re.compile(r"\$\{[^{}\s]{1,80}\}|\$(?:\w{1,80}|[@*])|%\w{1,80}%")

_OPERATOR = re.compile(r"#|\d?[<>]|[|;&]")
_FLAG = re.compile(r"--?[^\d.\s-]")  # so that -1.0 and -.5 are values


def variable_note(variable: str) -> str:
    return f"read without the variable {variable}, whose value is not known"


def words(arguments: str) -> list[str]:
    """The words up to a comment or a shell operator, without their quotes and escapes."""
    found = []
    for word in arguments.split():
        if _OPERATOR.match(word):
            break
        if bare := word.replace("\\", "").strip("\"'`;,"):
            found.append(bare)
        if word.endswith(";"):
            break
    return found


def flags(arguments: str) -> tuple[dict[str, str], list[str]]:
    """Each flag's last value, or `true` if it has none, and a note for each variable that stands between them."""
    values: dict[str, list[str]] = {}
    notes = []
    current: list[str] | None = None
    for word in words(arguments):
        if _FLAG.match(word):
            name, _, attached = word.lstrip("-").partition("=")
            current = values[name] = [attached] if attached else []
        elif current != [] and VARIABLE.fullmatch(word):
            notes.append(variable_note(word))
        elif current is None:
            raise MalformedError(f"expected a flag, found {word[:40]!r}")
        else:
            current.append(word)
    return {name: " ".join(given) or "true" for name, given in values.items()}, notes
