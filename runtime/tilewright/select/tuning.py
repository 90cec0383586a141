"""The tuning file: one JSON record to a line, appended to and never rewritten. Shipped tables have the same form."""

import json
import math
import os
from bisect import bisect
from collections import defaultdict
from collections.abc import Container, Hashable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..errors import ArgumentError, Error
from ..ops.buffers import OPERAND_PREFIX
from ..problems import Fields, Problem, parse_problem

VERSION = 1
#: A tuned problem informs others whose sizes differ from its own by this factor, all axes taken together.
NEARBY_FACTOR = 2.0
MOST_BYTES = 64 << 20
MOST_LINES = 200_000
_LONGEST_RECORD = 16_384
#: What sets no problem apart, starting with what a query's scope adds to the fields, in its order.
_ALIKE = dict.fromkeys(("deterministic", "batch_invariant", "units", "shared_limit", "alpha", "bias_is_input"), 0)


@dataclass(frozen=True)
class Record:
    """The best instance for a problem on a device. `origin` says where a choice came from if it was not measured."""

    device: str
    problem: Problem
    instance: str
    parameters: dict[str, int] = field(default_factory=dict, hash=False)
    time_us: float | None = None
    origin: str = "measured"

    def to_line(self) -> str:
        time_us = self.time_us and float(f"{self.time_us:.4g}")
        return json.dumps({"version": VERSION, **vars(self), "problem": str(self.problem), "time_us": time_us})

    @classmethod
    def from_line(cls, line: str) -> "Record":
        return cls.from_entry(json.loads(line))

    @classmethod
    def from_entry(cls, entry: dict[str, Any]) -> "Record":
        if entry["version"] != VERSION:
            raise ValueError(f"its format version is {entry['version']!r}; this tilewright reads {VERSION}")
        known = {key: entry[key] for key in cls.__dataclass_fields__ if key in entry}
        known["problem"] = parse_problem(entry["problem"])
        record = cls(**known)
        if not (isinstance(record.device, str) and isinstance(record.instance, str)):
            raise ValueError("device and instance must be text")
        if not all(type(value) is int and abs(value) < 2**31 for value in record.parameters.values()):
            raise ValueError("parameters must be whole numbers under 2^31")
        if not (type(record.time_us) in (int, float) and 0 <= (record.time_us or 0) < 1e18):
            record = replace(record, time_us=None)  # it is only for the reader
        return record


def problem_key(problem: Problem, fields: Fields | None = None) -> Hashable:
    """Equal for problems that run alike: they differ only in the epilogue's numbers and names, or the bias's type.

    Whether beta is 0 counts, since the output is then not read. `fields` may be a query's whole scope.
    """
    alike = (fields or problem.fields()) | _ALIKE
    alike["beta"], alike["bias_kind"] = problem.beta != 0, problem.bias
    for index in range(len(problem.formula_operands)):
        alike[f"{OPERAND_PREFIX}{index}_value"] = 0
    return problem.kind + tuple(alike.values())


def read_tuning_file(path: Path) -> bytes:
    """Raises `ArgumentError` for a file past the limits, before any of it is parsed."""
    with path.open("rb") as file:
        content = file.read(MOST_BYTES + 1)
    if len(content) > MOST_BYTES or max(content.count(b"\n"), content.count(b"\r")) > MOST_LINES:
        raise ArgumentError(
            f"{path} is past the limit for a tuning file, {MOST_BYTES >> 20} MiB and {MOST_LINES:,} lines; "
            "split it, or keep only the last record of each problem"
        )
    return content


def record_lines(content: bytes) -> list[tuple[int, str]]:
    """The lines that are neither blank nor comments, with their numbers."""
    texts = (line.decode(errors="replace").strip("\N{ZERO WIDTH NO-BREAK SPACE} \t") for line in content.splitlines())
    return [(number, text) for number, text in enumerate(texts, 1) if text and not text.startswith("#")]


def parse_records(
    content: bytes, instances: Container[str] | None = None
) -> tuple[list[tuple[int, Record]], list[tuple[int, str]]]:
    """The records of a file with their line numbers, and each damaged line's number with what is wrong.

    With `instances`, the records of others are passed over unchecked.
    """
    records, damaged = [], []
    for number, text in record_lines(content):
        try:
            if len(text) > _LONGEST_RECORD:
                raise ValueError(f"a record has at most {_LONGEST_RECORD:,} characters")
            if "\0" in text:
                raise ValueError("it has zero bytes, as UTF-16 does; a tuning file is UTF-8")
            entry = json.loads(text)
            if instances is None or entry["instance"] in instances:
                records.append((number, Record.from_entry(entry)))
        except KeyError as error:
            damaged.append((number, f"it has no {error}"))
        except (Error, ValueError, TypeError, AttributeError, RecursionError) as error:
            damaged.append((number, f"it is damaged ({error})"))
    return records, damaged


def append_record(path: str | os.PathLike[str], record: Record) -> None:
    """Adds a record in one appending write, so that writers need no lock and a killed one damages no other's line."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with Path(path).open("a+b", buffering=0) as file:
        size = os.fstat(file.fileno()).st_size
        unfinished = size and os.pread(file.fileno(), 1, size - 1) != b"\n"
        line = (b"\n" if unfinished else b"") + record.to_line().encode() + b"\n"
        if file.write(line) != len(line):
            raise OSError(f"{path} took only part of a record; is the disk full?")


class Table:
    """The records that apply to one device. Of several for one problem, the last stands."""

    def __init__(self, records: Iterable[Record]) -> None:
        self._exact = {problem_key(record.problem): record for record in records}
        #: For each neighbourhood, its records by the sum of their position. Their number settles ties.
        self._nearby: dict[tuple[Any, ...], list[tuple[float, int, list[float], Record]]] = defaultdict(list)
        for number, record in enumerate(self._exact.values()):
            position = _position(record.problem)
            self._nearby[_neighbourhood(record.problem)].append((sum(position), number, position, record))
        for members in self._nearby.values():
            members.sort()

    @property
    def records(self) -> list[Record]:
        return list(self._exact.values())

    def exact(self, problem: Problem, fields: Fields) -> Record | None:
        return self._exact.get(problem_key(problem, fields)) if self._exact else None

    def nearest(self, problem: Problem) -> Record | None:
        members = self._nearby and self._nearby.get(_neighbourhood(problem))
        if not members:
            return None
        batch, m, n, k = position = _position(problem)
        # Sums differ by no more than the distance, but for rounding.
        total, reach = sum(position), math.log2(NEARBY_FACTOR)
        first, end = bisect(members, (total - reach - 1e-6,)), bisect(members, (total + reach + 1e-6,))
        near = [
            (distance, number, record)
            for _, number, (its_batch, its_m, its_n, its_k), record in members[first:end]
            if (distance := abs(its_batch - batch) + abs(its_m - m) + abs(its_n - n) + abs(its_k - k)) <= reach
        ]
        return min(near)[2] if near else None


def _neighbourhood(problem: Problem) -> tuple[Any, ...]:
    return *problem.kind, problem.precision, *problem.neighbourhood


def _position(problem: Problem) -> list[float]:
    return [math.log2(max(size, 1)) for size in problem.gemm_sizes]
