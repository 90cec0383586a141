"""Shares a time budget among a workload's problems, and keeps what each job finds."""

import math
import os
import threading
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from tilewright import ArgumentError, ArgumentTypeError, DeviceError, Library, Problem, TilewrightWarning, UnservedError
from tilewright.library import PathLike
from tilewright.problems import as_problem, parse_counted
from tilewright.select.tuning import problem_key
from tilewright.settings import user_path

from ...targets import find_target
from ...workloads import Entry
from ...workloads.alignment import misalignment_note
from ..opening import Source
from .files import check_tuning_file
from .journal import Journal
from .runners import RunnerLost, Runners, cluster_runners, local_runners
from .search import Search
from .trials import Job, Trial

_CANDIDATES_IN_A_JOB = 4
_CALLS_TO_COMPARE = 12  # a few candidates timed, and the best two side by side and checked
_CALLS_TO_MEASURE = 3
_COMPILED_AHEAD = 48
_LONGEST_JOB_SECONDS = 1e6


@dataclass
class Tuned:
    """What a run found for one problem. `instance` is None if nothing was measured, and then `note` says why."""

    problem: Problem
    count: int
    instance: str | None = None
    parameters: dict[str, int] = field(default_factory=dict)
    time_us: float | None = None
    #: The time of what would have run before.
    before_us: float | None = None
    tried: int = 0
    #: Whether no candidate is left to try.
    finished: bool = False
    served: bool = True
    faults: list[str] = field(default_factory=list)
    note: str | None = None
    #: Trials that ran while other programs used the machine, and those of them that it left without an answer.
    disturbed: int = 0
    undecided: int = 0


def tune(
    library: Library,
    problems: Iterable[Problem | str | Entry],
    budget: float,
    db: PathLike | None = None,
    *,
    target: str | None = None,
    deterministic: bool = True,
    scheduler: str | None = None,
) -> list[Tuned]:
    """Measures candidates for `budget` seconds in all, appends the winners to `db`, and makes the library use them.

    `db` defaults to the library's tuning file, else `TILEWRIGHT_TUNING_DB`. A problem that is listed twice, or has
    `count=` in its line, weighs more. Kernels run in other processes, on data of their own.
    """
    if isinstance(budget, bool) or not isinstance(budget, int | float) or not isinstance(library, Library):
        raise ArgumentTypeError("tune takes a Library, a list of problems and a budget in seconds")
    if not 0 < budget < math.inf:
        raise ArgumentError(f"the budget must be a positive number of seconds, not {budget}")
    deadline = time.monotonic() + budget
    path = db or library.db or os.environ.get("TILEWRIGHT_TUNING_DB")
    if not path:
        raise ArgumentError("name a tuning file for the winners, with --db, db= or TILEWRIGHT_TUNING_DB")
    results = _merged(problems)
    check_tuning_file(user_path(path))
    source = Source.of(library, target)
    with cluster_runners(scheduler, source, target) if scheduler else local_runners(source, target) as runners:
        journal = Journal(user_path(path), library, runners.target, runners.device)
        note = misalignment_note((each.problem for each in results), runners.target)
        if note and find_target(runners.target).is_gpu:
            warnings.warn(note, TilewrightWarning, stacklevel=2)
        session = _Session(library, source, runners, journal, deterministic, deadline)
        # Compiling ahead would disturb the timing of CPU kernels, and would not help a cluster's workers.
        if source.path is None and not scheduler and find_target(runners.target).is_gpu:
            session.compilers = ThreadPoolExecutor(max(len(os.sched_getaffinity(0)) - 2, 1))
        session.run(results)
    library.use_tuning(path)
    _warn_of_disturbance(results)
    return results


def _warn_of_disturbance(results: list[Tuned]) -> None:
    disturbed, undecided = sum(each.disturbed for each in results), sum(each.undecided for each in results)
    if disturbed:
        again = f". It left {undecided} undecided: tune again when it is quiet" if undecided else ""
        warnings.warn(
            f"the machine was busy during {disturbed} of {sum(each.tried for each in results)} trials. "
            f"Only wins too large for other programs to explain were recorded{again}",
            TilewrightWarning,
            stacklevel=3,
        )


def _merged(problems: Iterable[Problem | str | Entry]) -> list[Tuned]:
    """Problems that share a record in the tuning file are tuned once."""
    if isinstance(problems, str) or not isinstance(problems, Iterable):
        problems = [problems]
    first: dict[object, Problem] = {}
    counts: Counter[Problem] = Counter()
    for item in problems:
        if isinstance(item, Entry):
            problem, count = item.problem, item.count
        else:
            problem, count = parse_counted(item) if isinstance(item, str) else (as_problem(item), 1)
        counts[first.setdefault(problem_key(problem), problem)] += count
    return [Tuned(problem, count) for problem, count in counts.items()]


@dataclass(eq=False)
class _Task:
    result: Tuned
    estimate_us: float
    #: Trials so far, those of earlier runs included.
    effort: int
    search: Search | None = None
    busy: bool = False

    @property
    def call_us(self) -> float:
        return self.result.time_us or self.estimate_us

    @property
    def urgency(self) -> float:
        """Count times time, with returns that fall as the model's better candidates are used up."""
        promise = self.search.promise if self.search else 1
        return self.result.count * self.call_us * promise**2 / (1 + self.effort / _CANDIDATES_IN_A_JOB) ** 2


@dataclass
class _Session:
    library: Library
    source: Source
    runners: Runners
    journal: Journal
    deterministic: bool
    deadline: float
    compilers: ThreadPoolExecutor | None = None
    compiling: set[str | None] = field(default_factory=set)
    tasks: list[_Task] = field(default_factory=list)
    changed: threading.Condition = field(default_factory=threading.Condition)

    def run(self, results: list[Tuned]) -> None:
        for result in results:
            result.note = "the budget ended first"
            if time.monotonic() < self.deadline:
                self._admit(result)
        first, *others = self.runners.run
        with ThreadPoolExecutor(len(others) or 1) as threads:
            futures = [threads.submit(self._drive, run) for run in others]
            try:
                alive = [self._drive(first), *(future.result() for future in futures)]
            finally:
                self.deadline = -math.inf  # stops the other threads after an interrupt
                if self.compilers:
                    self.compilers.shutdown(wait=False, cancel_futures=True)
        if not any(alive):
            raise DeviceError("the cluster lost every worker; what was found so far is in the tuning file")

    def _admit(self, result: Tuned) -> None:
        try:
            choice = self.library.choose(result.problem, self.runners.target, deterministic=self.deterministic)
        except UnservedError as error:
            result.served, result.note = False, str(error)
            return
        if 0 in result.problem.operands["out"].shape:
            result.finished, result.note = True, "its output is empty"
            return
        self.tasks.append(_Task(result, choice.solution.estimate_us, len(self.journal.earlier(result.problem))))

    def _drive(self, run: Callable[[Job], list[Trial]]) -> bool:
        """Keeps one device busy. False if it was lost."""
        while taken := self._take():
            task, search, job = taken
            trials: list[Trial] = []
            try:
                trials = run(job) if job.candidates else []
            except RunnerLost:
                return False
            finally:
                self._give_back(task, search, job, trials)
        return True

    def _take(self) -> tuple[_Task, Search, Job] | None:
        with self.changed:
            while (left := self.deadline - time.monotonic()) > 0:
                fitting = self._fitting(left / _CALLS_TO_COMPARE) or self._fitting(left / _CALLS_TO_MEASURE)
                if task := max((each for each in fitting if not each.busy), key=lambda t: t.urgency, default=None):
                    return self._start(task, left)
                if not fitting:
                    break
                self.changed.wait(min(left, 1))
        return None

    def _fitting(self, seconds_for_a_call: float) -> list[_Task]:
        return [task for task in self.tasks if not task.result.finished and task.call_us < 1e6 * seconds_for_a_call]

    def _start(self, task: _Task, seconds: float) -> tuple[_Task, Search, Job]:
        problem = task.result.problem
        known = self.journal.standing(problem), self.journal.earlier(problem)
        search = task.search or Search(self.library, problem, self.runners.target, self.deterministic, *known)
        task.search, task.busy = search, True
        # A job's results are written when it ends, so one of slow calls is kept short.
        count = _CANDIDATES_IN_A_JOB if task.call_us < 1e5 else 1
        candidates = tuple(search.next_candidates(count))
        self._compile_ahead(search)
        seconds = min(seconds, _LONGEST_JOB_SECONDS)
        return task, search, Job(self.source, problem, self.deterministic, candidates, search.champion, seconds)

    def _compile_ahead(self, search: Search) -> None:
        """Puts the next candidates' kernels in the cache, where the worker finds them."""
        for candidate in search.upcoming(_COMPILED_AHEAD) if self.compilers else ():
            binary = self.library.instance(candidate.instance).binary
            if self.compilers and binary not in self.compiling:
                self.compiling.add(binary)
                self.compilers.submit(self.library._catalog_of(candidate.instance).manifest.read, binary)

    def _give_back(self, task: _Task, search: Search, job: Job, trials: list[Trial]) -> None:
        with self.changed:
            result = task.result
            recorded = job.champion.candidate if job.champion else self.journal.standing(result.problem)
            search.learn(trials)
            search.put_back(list(job.candidates[len(trials) :]))
            champion = search.champion
            self.journal.write(
                result.problem, trials, champion if champion and champion.candidate != recorded else None
            )
            task.effort += len(trials)
            task.busy = False
            result.tried += len(trials)
            result.disturbed += sum(trial.disturbed for trial in trials)
            result.undecided += sum(trial.undecided for trial in trials)
            result.finished, result.before_us = search.finished, search.first_us
            result.faults += [f"{trial.candidate.instance}: {trial.fault}" for trial in trials if trial.fault]
            if champion:
                result.instance, result.parameters = champion.candidate.instance, dict(champion.candidate.parameters)
                result.time_us, result.note = champion.time_us, None
            elif search.finished:
                result.note = "every candidate failed"
            self.changed.notify_all()
