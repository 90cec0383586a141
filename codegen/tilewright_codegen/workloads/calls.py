"""What every format's reader is given, and what it gives back."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self


class UnsupportedError(Exception):
    """The line is well formed, but is no problem that tilewright computes."""


class MalformedError(Exception):
    """The line is meant as a problem, and cannot be read."""


@dataclass(frozen=True)
class Source:
    """A file, and the type that its user gave for rows that name none."""

    path: str
    dtype: str | None = None


@dataclass(frozen=True)
class Call:
    """One call of a log, as a problem line, with notes on what was assumed or left out."""

    line: str
    notes: tuple[str, ...] = ()
    #: Whether the file had our own keys, and not another program's.
    in_our_terms: bool = False

    @classmethod
    def of(cls, op: str, keys: Mapping[str, object], notes: Iterable[str] = ()) -> Self:
        """A key whose value is None keeps its default."""
        words = (f"{key}={_text(value)}" for key, value in keys.items() if value is not None)
        return cls(" ".join([op, *words]), tuple(notes))


def _text(value: object) -> str:
    return "x".join(map(str, value)) if isinstance(value, tuple | list) else str(value)
