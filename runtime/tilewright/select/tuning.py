"""The tuning file: one JSON record to a line, appended to and never rewritten. Shipped tables have the same form."""

import json
import math
import os
from collections import defaultdict
from collections.abc import Container, Hashable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import Error
from ..problems import Fields, GemmProblem, Problem, parse_problem

VERSION = 1
#: A tuned problem informs others whose sizes differ from its own by this factor, all axes taken together.
NEARBY_FACTOR = 2.0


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
        if not all(type(value) is int for value in record.parameters.values()):
            raise ValueError("parameters must be whole numbers")
        return record


def problem_key(problem: Problem, fields: Fields | None = None) -> Hashable:
    """Equal for problems that run alike: those that differ only in alpha, the size of beta, or the type of the bias."""
    alike = {"alpha": 1, "beta": problem.beta != 0, "bias_kind": problem.bias}
    return (
        problem.op,
        problem.direction,
        problem.dtype,
        problem.out_dtype,
        *((fields or problem.fields()) | alike).values(),
    )


def parse_records(
    content: bytes, instances: Container[str] | None = None
) -> tuple[list[tuple[int, Record]], list[tuple[int, str]]]:
    """The records of a file with their line numbers, and each damaged line's number with what is wrong.

    With `instances`, the records of others are passed over unchecked.
    """
    records, damaged = [], []
    for number, line in enumerate(content.decode("utf-8-sig", errors="replace").split("\n"), 1):
        text = line.strip("\N{ZERO WIDTH NO-BREAK SPACE} \t\r")
        if not text or text.startswith("#"):
            continue
        try:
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
    """The records that apply at one site. Of several for one problem, the last stands."""

    def __init__(self, records: Iterable[Record]) -> None:
        self._exact = {problem_key(record.problem): record for record in records}
        alike = defaultdict(list)
        for record in self._exact.values():
            alike[_neighbourhood(record.problem)].append(record)
        self._nearby = {
            key: (members, np.array([_position(member.problem) for member in members]))
            for key, members in alike.items()
        }

    def exact(self, problem: Problem, fields: Fields) -> Record | None:
        return self._exact.get(problem_key(problem, fields)) if self._exact else None

    def nearest(self, problem: Problem) -> Record | None:
        found = self._nearby and self._nearby.get(_neighbourhood(problem))
        if not found:
            return None
        members, positions = found
        distances = np.abs(positions - _position(problem)).sum(axis=1)
        closest = int(distances.argmin())
        return members[closest] if distances[closest] <= math.log2(NEARBY_FACTOR) else None


def _neighbourhood(problem: Problem) -> tuple[Any, ...]:
    window = () if isinstance(problem, GemmProblem) else (problem.filter, problem.stride, problem.dilation)
    return problem.op, problem.direction, problem.dtype, problem.out_dtype, problem.layout, *window


def _position(problem: Problem) -> list[float]:
    return [math.log2(max(size, 1)) for size in problem.gemm_sizes]
