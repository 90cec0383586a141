"""How a mistake in a spec is reported: file, line and what to do, with all of a run's mistakes together."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import tilewright

MAX_MISTAKES = 200


class SourceLine(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(frozen=True)
class Mistake:
    place: SourceLine
    message: str

    def __str__(self) -> str:
        return f"{self.place}: {self.message}"


class SpecError(tilewright.Error, ValueError):
    """Specs that cannot be used. The message has a line for each of `mistakes`."""

    def __init__(self, mistakes: Iterable[Mistake]) -> None:
        self.mistakes = sorted(dict.fromkeys(mistakes), key=lambda mistake: mistake.place)
        super().__init__(self.mistakes)

    def __str__(self) -> str:
        return "\n".join(map(str, self.mistakes))


def add_mistakes(mistakes: list[Mistake], found: Iterable[Mistake]) -> None:
    """Adds those that are new. Raises once there are more than anyone reads, since finding each takes time."""
    for mistake in found:
        if mistake in mistakes:
            continue
        if len(mistakes) >= MAX_MISTAKES:
            stop = Mistake(mistake.place, f"checking stops here, after {MAX_MISTAKES} mistakes.")
            raise SpecError([*mistakes, stop])
        mistakes.append(mistake)


def suggest(word: object, choices: Iterable[object]) -> str:
    """A sentence that offers the choice nearest to a word, or else all of them."""
    names = [str(choice) for choice in choices]
    nearest = difflib.get_close_matches(str(word)[:100].lower(), names, n=1)
    return f"Did you mean {nearest[0]}?" if nearest else f"The choices are {', '.join(names)}."
