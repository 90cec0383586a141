"""What reading gives: the problems, the lines that gave none, and a short account of those."""

import re
from collections import defaultdict
from dataclasses import dataclass, field, replace

from tilewright import Problem

_SHOWN_OF_A_KIND = 20
_MOST_MESSAGES = 100


@dataclass(frozen=True)
class Entry:
    """A problem, and how often it is called."""

    problem: Problem
    count: int = 1

    def __str__(self) -> str:
        return f"{self.problem} count={self.count}" if self.count != 1 else str(self.problem)


@dataclass(frozen=True)
class Skipped:
    """A line that gave no problem. It is `malformed` if it was meant to give one.

    In a file with very many, one stands for `count` lines of its kind, and names the first.
    """

    path: str
    line: int
    reason: str
    malformed: bool = False
    count: int = 1

    @property
    def kind(self) -> tuple[str, bool, str]:
        """Equal for lines of one file whose reasons differ only in the values that they quote."""
        return self.path, self.malformed, re.sub(r"^(['\"]).*?\1|is (['\"]).*?\2|\b\d+\b", "", self.reason)

    def __str__(self) -> str:
        others = f", with {self.count - 1:,} later lines like it" if self.count > 1 else ""
        return f"{self.path}:{self.line}: skipped{others}: {self.reason}"


@dataclass(frozen=True)
class Workload:
    """Distinct problems in order of first call, skipped lines, and notes on what was assumed or left out."""

    entries: list[Entry]
    skipped: list[Skipped] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def messages(self) -> list[str]:
        """The skipped lines and the notes, cut to a length that people read. A rare reason outlasts a common one."""
        kinds: dict[object, list[Skipped]] = defaultdict(list)
        for line in self.skipped:
            kinds[line.kind].append(line)
        each = max(min(_SHOWN_OF_A_KIND, _MOST_MESSAGES // max(len(kinds), 1)), 1)
        shown = []
        for lines in sorted(kinds.values(), key=lambda lines: not lines[0].malformed)[:_MOST_MESSAGES]:
            shown += lines[: each - 1]
            if rest := lines[each - 1 :]:
                shown.append(replace(rest[0], count=sum(line.count for line in rest)))
        messages = [str(line) for line in sorted(shown, key=lambda line: (line.path, line.line))]
        if unshown := sum(line.count for line in self.skipped) - sum(line.count for line in shown):
            messages.append(f"{unshown:,} more lines were skipped for other reasons")
        messages += self.notes[:_MOST_MESSAGES]
        if len(self.notes) > _MOST_MESSAGES:
            messages.append(f"{len(self.notes) - _MOST_MESSAGES:,} more notes are left out")
        return messages
