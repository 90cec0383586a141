"""Reads YAML into lists and mappings that know their lines, within limits that bound the time it takes.

It builds on the parser's events because a loader would expand aliases unchecked, let a repeated key
win in silence, and read `064` as octal.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import yaml

from .errors import Mistake, SourceLine, SpecError, add_mistakes

MAX_BYTES = 1 << 20
# Each alias counts in full, and so do a file's defaults for each spec that follows them.
MAX_VALUES = 200_000
MAX_CHARACTERS = 8 << 20
MAX_DEPTH = 16
MAX_DEPTH_WITH_ALIASES = 64

_WORDS = {"": None, "~": None, "null": None, "true": True, "yes": True, "on": True}
_WORDS |= {"false": False, "no": False, "off": False}
_WHOLE_NUMBER = re.compile(r"([-+]?[0-9][0-9_]{0,17}(?<!_))(?:\.0*)?")


class Items(list[Any]):
    def __init__(self, place: SourceLine) -> None:
        self.place = place
        self.places: dict[int, SourceLine] = {}


class Fields(dict[str, Any]):
    def __init__(self, place: SourceLine) -> None:
        self.place = place
        self.places: dict[str, SourceLine] = {}

    def inherit(self, base: "Fields") -> None:
        """Takes the keys that it lacks."""
        for key in [key for key in base if key not in self]:
            self[key], self.places[key] = base[key], base.places[key]


class _Size(NamedTuple):
    values: int = 0
    characters: int = 0

    def since(self, earlier: "_Size") -> "_Size":
        return _Size(self.values - earlier.values, self.characters - earlier.characters)


def read_documents(path: Path, mistakes: list[Mistake]) -> list[Any]:
    """The documents in a file. Repeated keys go to `mistakes`; what stops the reading raises a SpecError."""
    start = SourceLine(str(path), 1)
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        _refuse(start, f"cannot be read: {error.strerror}.")
    if len(data) > MAX_BYTES:
        _refuse(start, f"a spec file may hold at most {MAX_BYTES:,} bytes. Use sweeps, or several files.")
    try:
        return list(_Reader(start.file, yaml.parse(data, yaml.CSafeLoader), mistakes).documents())
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        context = f", {error.context} from line {error.context_mark.line + 1}" if error.context_mark else ""
        message = f"this is not YAML: {error.problem}{context}.{_hidden_cause(data, line)}"
        _refuse(SourceLine(start.file, line + 1), message)
    except yaml.reader.ReaderError as error:
        place = SourceLine(start.file, data.count(b"\n", 0, error.position) + 1)
        _refuse(place, f"this is not UTF-8 text: {error.reason}. Save the file as UTF-8.")


def _hidden_cause(data: bytes, line: int) -> str:
    """Names a character that looks like a space, on the line that the parser stopped at or the one before."""
    near = b"\n".join(data.split(b"\n")[max(line - 1, 0) : line + 1])
    if re.search(rb"^ *\t", near, re.MULTILINE):
        return " Indent with spaces, not tabs."
    return " A no-break space stands here or just above." if "\N{NO-BREAK SPACE}".encode() in near else ""


def _refuse(place: SourceLine, message: str) -> NoReturn:
    raise SpecError([Mistake(place, message)]) from None


class _Reader:
    def __init__(self, file: str, events: Iterator[Any], mistakes: list[Mistake]) -> None:
        self._file, self._events, self._mistakes = file, events, mistakes
        self._anchors: dict[str, tuple[Any, _Size]] = {}
        self._size = _Size()

    def documents(self) -> Iterator[Any]:
        defaults = _Size()
        for event in self._events:
            before = self._size
            if isinstance(event, yaml.NodeEvent) and (document := self._value(event, depth=0)) is not None:
                if isinstance(document, Fields) and "defaults" in document:
                    defaults = self._size.since(before)
                else:
                    self._count(defaults, event)
                yield document

    def _place(self, event: Any) -> SourceLine:
        return SourceLine(self._file, event.start_mark.line + 1)

    def _count(self, size: _Size, event: Any) -> None:
        self._size = _Size(self._size.values + size.values, self._size.characters + size.characters)
        for unit, count, limit in zip(_Size._fields, self._size, (MAX_VALUES, MAX_CHARACTERS), strict=True):
            if count > limit:
                message = f"a spec file may hold at most {limit:,} {unit}, with aliases and defaults expanded."
                _refuse(self._place(event), message)

    def _value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                _refuse(self._place(event), f"the alias *{event.anchor:.60} names no value that ends before it.")
            value, size = self._anchors[event.anchor]
            self._count(size, event)
            if depth + _height(value) > MAX_DEPTH_WITH_ALIASES:
                _refuse(self._place(event), f"a spec may nest at most {MAX_DEPTH_WITH_ALIASES} deep, aliases expanded.")
            return value
        if depth > MAX_DEPTH:
            _refuse(self._place(event), f"a spec may nest at most {MAX_DEPTH} deep.")
        before = self._size
        self._count(_Size(1, len(getattr(event, "value", ""))), event)
        if isinstance(event, yaml.ScalarEvent):
            value = event.value if event.style else _plain_scalar(event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self._items(event, depth + 1)
        else:
            value = self._fields(event, depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = value, self._size.since(before)
        return value

    def _items(self, start: Any, depth: int) -> Items:
        items = Items(self._place(start))
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            items.places[len(items)] = self._place(event)
            items.append(self._value(event, depth))
        return items

    def _fields(self, start: Any, depth: int) -> Fields:
        fields = Fields(self._place(start))
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            read, place = self._value(event, depth), self._place(event)
            key = event.value if isinstance(event, yaml.ScalarEvent) else str(read)  # an operand may be named `on`
            value = self._value(next(self._events), depth)
            if key in fields:
                message = f"the key {key:.60} is repeated; it is first on line {fields.places[key].line}."
                add_mistakes(self._mistakes, [Mistake(place, message)])
            else:
                fields[key], fields.places[key] = value, place
        merged = fields.pop("<<", [])
        for base in merged if isinstance(merged, list) else [merged]:
            if not isinstance(base, Fields):
                _refuse(fields.places["<<"], "<< merges mappings only.")
            fields.inherit(base)
        return fields


def _height(value: object) -> int:
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return max((1 + _height(part) for part in parts), default=0)


def _plain_scalar(text: str) -> object:
    if number := _WHOLE_NUMBER.fullmatch(text):
        return int(number[1].replace("_", ""))
    return _WORDS.get(text.lower(), text)
