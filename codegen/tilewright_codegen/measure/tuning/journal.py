"""What tuning keeps on disk: winners in the tuning file, and beside it every trial, so that the next run goes on."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from tilewright import ArgumentError, Library, Problem
from tilewright.select.tuning import (
    MOST_BYTES,
    MOST_LINES,
    Record,
    Table,
    append_record,
    parse_records,
    read_tuning_file,
)

from .files import trials_path
from .trials import Candidate, Trial


class Journal:
    """Both files are only appended to, a whole line in one write, so that any number of tuners may share them."""

    def __init__(self, path: Path, library: Library, target: str, device: str) -> None:
        self._path, self._trials_path = path, trials_path(path)
        self._device = device
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.open("ab").close()
            records = parse_records(read_tuning_file(path))[0]
        except OSError as error:
            raise ArgumentError(f"cannot write the tuning file {path}: {error.strerror}") from None
        self._binaries = {instance.name: instance.binary for instance in library.instances(target=target)}
        self._table = Table(each for _, each in records if each.device == device and each.instance in self._binaries)
        self._earlier = self._read_trials()

    def standing(self, problem: Problem) -> Candidate | None:
        record = self._table.exact(problem, problem.fields())
        return Candidate(record.instance, tuple(sorted(record.parameters.items()))) if record else None

    def earlier(self, problem: Problem) -> dict[Candidate, Trial]:
        return self._earlier[str(problem)] if self.standing(problem) else {}

    def write(self, problem: Problem, trials: Iterable[Trial], winner: Trial | None) -> None:
        if winner:
            name, parameters = winner.candidate
            append_record(self._path, Record(self._device, problem, name, dict(parameters), winner.time_us))
        lines = [
            {
                "device": self._device,
                "problem": str(problem),
                "instance": trial.candidate.instance,
                "parameters": dict(trial.candidate.parameters),
                "binary": self._binaries[trial.candidate.instance],
                "time_us": trial.time_us and round(trial.time_us, 3),
                "fault": trial.fault,
            }
            for trial in trials
            if not (trial.hung or trial.undecided)  # a busy machine can cause either, so they get another chance
        ]
        with suppress(OSError), self._trials_path.open("ab", buffering=0) as file:  # losing these only costs time
            file.write("".join(f"{json.dumps(line)}\n" for line in lines).encode())

    def _read_trials(self) -> dict[str, dict[Candidate, Trial]]:
        """Those on this device whose kernel has not been rebuilt since."""
        found: dict[str, dict[Candidate, Trial]] = defaultdict(dict)
        with suppress(OSError), self._trials_path.open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - MOST_BYTES, 0))  # older ones are only tried again
            for line in file.read(MOST_BYTES).splitlines()[-MOST_LINES:]:
                with suppress(ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError):
                    entry = json.loads(line)
                    if (entry["device"], entry["binary"]) == (self._device, self._binaries[entry["instance"]]):
                        candidate = Candidate(entry["instance"], tuple(sorted(entry["parameters"].items())))
                        time_us = None if entry["fault"] else float(entry["time_us"])
                        found[entry["problem"]][candidate] = Trial(candidate, time_us, fault=entry["fault"])
        return found
