"""The flags, keys or cells of one line, and the rule that none of them is lost.

A reader takes the fields that it understands and ends with `Fields.call`, which accounts for all the others.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from decimal import Decimal
from functools import lru_cache
from typing import TypeVar

from .calls import Call, MalformedError, Source, UnsupportedError
from .shell import VARIABLE, variable_note
from .unknown_fields import may_change_the_problem

T = TypeVar("T")

_WHOLE_NUMBER = re.compile(r"[+-]?\d{1,19}(\.00?)?|[1-9]\d{0,2}([,\xa0\u202f]\d{3}){1,5}")
_SCIENTIFIC = re.compile(r"\d(?:\.(\d{1,20}))?e\+?(\d\d?)")
_OFF = re.compile(r"|-?0+(\.0*)?|false|no|n|off|none|null")
_ON = re.compile(r"[1-9]\d*(\.0*)?|true|yes|y|on")


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """A name without letter case or punctuation, so that `transA` and `trans_a` are one. `d_type` is no `dtype`."""
    words = re.findall(r"[^\s_-]+", name.lower())
    return ("_" if words == ["d", "type"] else "").join(words)


def names(text: str) -> frozenset[str]:
    return frozenset(map(plain, text.split()))


def whole_number(name: str, text: str) -> int:
    """Reads 1024, 1024.0 or 1,024; refuses 1.024, which may be either 1,024 or a fraction."""
    if text.isdecimal() and len(text) < 20:
        return int(text)
    if (scientific := _SCIENTIFIC.fullmatch(text)) and len(scientific[1] or "") >= int(scientific[2]):
        number = Decimal(text)  # all its digits are there, as from `numpy.savetxt`; 1.05e+06 may have been rounded
        if number == int(number):
            return int(number)
    if not _WHOLE_NUMBER.fullmatch(text):
        raise MalformedError(f"{name} is {text[:40]!r}; write a whole number in plain digits")
    return int(re.sub(r"[,\s]|\..*", "", text))


class Fields:
    """Named values that remember which of them were read."""

    def __init__(
        self,
        pairs: Iterable[tuple[str, str]],
        source: Source,
        synonyms: Mapping[str, str] | None = None,
        *,
        in_table: bool = False,
    ) -> None:
        self.source = source
        self.in_table = in_table
        self.notes: list[str] = []
        self._values: dict[str, str] = {}
        self._unread: dict[str, str] = {}  # each name as it was spelt
        self._contradicted: set[str] = set()
        for spelling, value in pairs:
            name = plain(spelling)
            name = synonyms.get(name, name) if synonyms else name
            if self._values.setdefault(name, value) != value:
                self._contradicted.add(name)
            self._unread[name] = spelling

    def __contains__(self, name: str) -> bool:
        return plain(name) in self._values

    def unread(self) -> dict[str, str]:
        """The values that nothing has read yet, by their names as spelt."""
        return {spelling: self._values[name] for name, spelling in self._unread.items()}

    def text(self, name: str, default: str = "") -> str:
        return self.as_written(name, default).lower()

    def as_written(self, name: str, default: str = "") -> str:
        key = plain(name)
        if key in self._contradicted:
            raise MalformedError(f"{name} comes twice, with different values")
        self._unread.pop(key, None)
        value = self._values.get(key, default)
        if "$" in value or value.startswith("%"):
            raise MalformedError(f"{name} is the variable {value[:40]}; put its value in")
        return value

    def integer(self, name: str, default: int) -> int:
        return whole_number(name, self.text(name)) if name in self else default

    def real(self, name: str, default: float) -> float:
        text = self.text(name, str(default))
        try:
            return float(text)
        except ValueError:
            raise MalformedError(f"{name} is {text[:40]!r}; write a number such as 0.5") from None

    def switch(self, name: str) -> bool:
        if VARIABLE.fullmatch(value := self._values.get(plain(name), "")):  # a switch takes no value: more flags follow
            self.notes.append(variable_note(value))
            self._values[plain(name)] = "true"
        text = self.text(name)
        if not (_OFF.fullmatch(text) or _ON.fullmatch(text)):
            raise MalformedError(f"{name} is {text[:40]!r}; write 0 or 1")
        return not _OFF.fullmatch(text)

    def choice(self, name: str, meanings: Mapping[str, T], default: str) -> T:
        text = self.text(name, default)
        if text not in meanings:
            raise UnsupportedError(f"{name} {text[:40]!r} is not supported")
        return meanings[text]

    def refuse(self, reasons: Mapping[str, str]) -> None:
        """Skips the line if one of these fields, each with what it asks for, is anything but off."""
        for name, reason in reasons.items():
            if name in self and not _OFF.fullmatch(self.text(name)):
                raise UnsupportedError(f"{name} asks for {reason}, which is not supported")

    def call(self, op: str, keys: Mapping[str, object], harmless: Collection[str] = ()) -> Call:
        """The finished call. Each unknown field gives a note, or skips the line if it may change the problem."""
        what = "column" if self.in_table else "unknown field"
        for name, spelling in self._unread.items():
            if name in harmless:
                continue
            off = bool(_OFF.fullmatch(self._values[name].lower())) and name not in self._contradicted
            if may_change_the_problem(spelling, off=off, in_table=self.in_table):
                raise UnsupportedError(
                    f"the {what} {spelling[:40]!r} may change the problem, and is not read; if it does not, remove it"
                )
            self.notes.append(f"ignored the {what} {spelling[:40]!r}")
        return Call.of(op, keys, self.notes)
