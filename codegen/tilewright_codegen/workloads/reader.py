"""Reads workload files: merges repeats, and keeps the reason for each line that is skipped."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace

from tilewright import ArgumentError, Error, Problem
from tilewright.dtypes import type_pair
from tilewright.problems import MOST_CALLS, parse_counted

from .calls import Call, MalformedError, Source
from .formats import items
from .text import file_bytes
from .workload import Entry, Skipped, Workload

MOST_PROBLEMS = 100_000
#: Past this many skipped lines of a file, those of one kind are only counted.
_MOST_LISTED = 20_000

PathLike = str | os.PathLike[str]


def read_workload(paths: PathLike | Iterable[PathLike], *, dtype: object = None) -> Workload:
    """Reads files in any supported format. One that holds no problem at all is an error.

    `dtype` is the inputs' type in table rows that name none, or none that is known.
    """
    said = None if dtype is None else type_pair(dtype)[0]
    counts: Counter[Problem] = Counter()
    skipped: list[Skipped] = []
    notes: list[str] = []
    for path in [paths] if isinstance(paths, str | os.PathLike) else paths:
        part = _read_file(Source(os.fspath(path), said))
        for entry in part.entries:
            counts[entry.problem] += entry.count
            if counts[entry.problem] > MOST_CALLS:
                raise ArgumentError(f"{path}: the counts of `{entry.problem}` add up past the limit of {MOST_CALLS:,}")
        _check_size(len(counts), os.fspath(path))
        skipped += part.skipped
        notes += part.notes
    return Workload([Entry(*item) for item in counts.items()], skipped, notes)


def _read_file(source: Source) -> Workload:
    """Problems are made last, once each, so that a file with too many is refused early."""
    lines: dict[Call, list[int]] = defaultdict(list)
    skips = _Skips(source.path)
    for number, item in items(file_bytes(source.path), source):
        if isinstance(item, Exception):
            skips.add(number, str(item), isinstance(item, MalformedError))
            continue
        for call in item:
            lines[call].append(number)
        _check_size(len(lines), source.path)
    counts: Counter[Problem] = Counter()
    notes: dict[str, int] = {}
    for call, numbers in lines.items():
        try:
            problem, count = parse_counted(call.line)
        except Error as error:
            # A problem that we refuse is a mistake if the user wrote it, and unsupported if another program ran it.
            for number in numbers:
                skips.add(number, str(error), call.in_our_terms)
            continue
        counts[problem] += count * len(numbers)
        for note in call.notes:
            notes.setdefault(note, numbers[0])
    entries = [Entry(*item) for item in counts.items()]
    workload = Workload(entries, skips.in_order(), [f"{source.path}:{at}: {note}" for note, at in notes.items()])
    if not entries:
        raise ArgumentError("\n".join([f"{source.path} holds no GEMM or convolution.", *workload.messages()]))
    return workload


def _check_size(problems: int, path: str) -> None:
    if problems > MOST_PROBLEMS:
        raise ArgumentError(f"{path} takes the workload past the limit of {MOST_PROBLEMS:,} different problems")


class _Skips:
    """One file's skipped lines, in bounded memory."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._listed: list[Skipped] = []
        self._first: dict[object, Skipped] = {}
        self._counts: Counter[object] = Counter()

    def add(self, number: int, reason: str, malformed: bool) -> None:
        line = Skipped(self._path, number, reason, malformed)
        if len(self._listed) < _MOST_LISTED:
            self._listed.append(line)
            return
        kind: object = line.kind
        if kind not in self._first and len(self._first) >= _MOST_LISTED:
            kind = malformed
        self._first.setdefault(kind, line)
        self._counts[kind] += 1

    def in_order(self) -> list[Skipped]:
        counted = [replace(line, count=self._counts[kind]) for kind, line in self._first.items()]
        return sorted([*dict.fromkeys(self._listed), *counted], key=lambda line: line.line)
