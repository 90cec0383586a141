"""What tuning keeps on disk: winners in the tuning file, and beside it every trial, so that the next run goes on."""

import json
import os
from collections import defaultdict
from collections.abc import Hashable, Iterable
from contextlib import suppress
from pathlib import Path

from tilewright import ArgumentError, Library, Problem
from tilewright.select.tuning import (
    MOST_BYTES,
    MOST_LINES,
    Record,
    append_record,
    parse_records,
    problem_key,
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
        self._library, self._target = library, target
        self._binaries = {instance.name: instance.binary for instance in library.instances(target=target)}
        self._records: dict[Hashable, list[Record]] = defaultdict(list)
        for _, record in records:
            if record.device == device:
                self._records[problem_key(record.problem)].append(record)
        self._trials = self._read_trials()

    def standing(self, problem: Problem) -> Candidate | None:
        records = reversed(self._records.get(problem_key(problem), ()))
        record = next((each for each in records if self._binary(each.instance)), None)
        return Candidate(record.instance, tuple(sorted(record.parameters.items()))) if record else None

    def earlier(self, problem: Problem) -> dict[Candidate, Trial]:
        """The trials whose kernel has not been rebuilt since."""
        trials = self._trials.get(str(problem), ()) if self.standing(problem) else ()
        return {each.candidate: each for binary, each in trials if binary == self._binary(each.candidate.instance)}

    def _binary(self, name: str) -> str | None:
        """A library that compiles on demand has the instances for a formula only once it has chosen for it."""
        if name not in self._binaries and name.startswith(f"{self._target}.") and self._library.manifest.may_have(name):
            with suppress(ArgumentError):
                self._binaries[name] = self._library.instance(name).binary
        return self._binaries.get(name)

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
                "binary": self._binary(trial.candidate.instance),
                "time_us": trial.time_us and round(trial.time_us, 3),
                "fault": trial.fault,
            }
            for trial in trials
            if not (trial.hung or trial.undecided)  # a busy machine can cause either, so they get another chance
        ]
        with suppress(OSError), self._trials_path.open("ab", buffering=0) as file:  # losing these only costs time
            file.write("".join(f"{json.dumps(line)}\n" for line in lines).encode())

    def _read_trials(self) -> dict[str, list[tuple[str, Trial]]]:
        """Those on this device, by problem, each with the binary that it ran."""
        found: dict[str, list[tuple[str, Trial]]] = defaultdict(list)
        with suppress(OSError), self._trials_path.open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - MOST_BYTES, 0))  # older ones are only tried again
            for line in file.read(MOST_BYTES).splitlines()[-MOST_LINES:]:
                with suppress(ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError):
                    entry = json.loads(line)
                    if entry["device"] == self._device and entry["binary"]:
                        parameters = sorted((key, int(value)) for key, value in entry["parameters"].items())
                        candidate = Candidate(str(entry["instance"]), tuple(parameters))
                        time_us = None if entry["fault"] else float(entry["time_us"])
                        found[entry["problem"]].append(
                            (entry["binary"], Trial(candidate, time_us, fault=entry["fault"]))
                        )
        return found
