"""Checks instances on the cases derived from their tiles and rules, in workers, so that a crash hides nothing."""

import functools
import queue
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from tilewright import Error, Library, LibraryError, Plan, Problem, UnservedError, parse_problem
from tilewright.devices import HOST
from tilewright.manifest import Instance

from ...ops import lowering_of
from ...ops.cases import Case
from ..isolation import Worker
from ..opening import QUIET_NUMPY, Source, opened
from .guarded import GuardedCheck
from .stage import stage_for
from .tolerance import Verdict

_MOST_FAILURES = 3  # for one instance; further ones rarely say more
_LARGEST_GUARDED_FLOPS = 10**9


@dataclass(frozen=True)
class Options:
    """`repeats` runs of each random case must give the same bits. `tight` puts every input at the end of its memory.

    `stride` takes only every so many of an instance's cases, and `seconds` is the time limit of one.
    """

    repeats: int = 2
    tight: bool = False
    stride: int = 1
    seconds: float = 120


@dataclass(frozen=True)
class Failure:
    problem: str
    fault: str
    data: str = ""
    parameters: dict[str, int] = field(default_factory=dict)
    deterministic: bool = True
    #: The formula's operand that was `out` itself.
    in_place: str | None = None

    def __str__(self) -> str:
        settings = [f"{self.data} data", *(f"{name}={value}" for name, value in self.parameters.items())]
        settings += [] if self.deterministic else ["deterministic=False"]
        settings += [f"out is {self.in_place}"] if self.in_place else []
        return f"`{self.problem}` ({', '.join(settings)}): {self.fault}" if self.problem else self.fault


@dataclass
class Report:
    """What one instance was given. It passes only if something ran."""

    instance: str
    runs: int = 0
    failures: list[Failure] = field(default_factory=list)

    @property
    def correct(self) -> bool:
        return self.runs > 0 and not self.failures

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "correct": self.correct, "failures": [vars(failure) for failure in self.failures]}


def verify(source: Source, names: Sequence[str], options: Options, jobs: int = 1) -> Iterator[Report]:
    """Yields each instance's report as it ends."""
    idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()

    def on_an_idle_worker(name: str) -> Report:
        worker = idle.get()
        try:
            return _verify_instance(worker, source, name, options)
        finally:
            idle.put(worker)

    with ThreadPoolExecutor(jobs) as threads, ExitStack() as stack:
        for _ in range(jobs):
            idle.put(stack.enter_context(Worker(QUIET_NUMPY)))
        stack.callback(threads.shutdown, wait=False, cancel_futures=True)
        for future in as_completed([threads.submit(on_an_idle_worker, name) for name in names]):
            yield future.result()


def _verify_instance(worker: Worker, source: Source, name: str, options: Options) -> Report:
    report = Report(name)
    cases = worker.call(_cases_in_worker, source, name)[:: options.stride]
    if not cases:
        report.failures.append(Failure("", "its rules accept none of the problems derived from its tile"))
    for number, case in enumerate(cases):
        try:
            runs, failures = worker.call(run_case, source, name, case, number, options, timeout=options.seconds)
        except LibraryError:
            raise
        except Error as error:  # a crash, a hang, or a fault that a GPU or the emulator reports
            worker.stop()
            report.failures.append(Failure(str(case.problem), str(error), case.data))
            break
        report.runs += runs
        report.failures += failures
        if failures and case.large:
            worker.stop()  # the kernel may have written into the data that the worker keeps
        if len(report.failures) >= _MOST_FAILURES:
            break
    return report


def _cases_in_worker(source: Source, name: str) -> list[Case]:
    library = opened(source)
    cases = cases_of(library, library.instance(name))
    return [case for case in cases if not (case.large and source.emulate)]


def run_case(source: Source, name: str, case: Case, number: int, options: Options) -> tuple[int, list[Failure]]:
    """How many runs the case took, and the first that failed. `number` seeds the data."""
    plans = list(_plans(opened(source), name, case))
    device = plans[0].device
    if case.large:
        staged = stage_for(source, plans[0].target, case.data != "random").place(case.problem)
    else:
        # Where reading past an input faults, every other case leaves no poison to read.
        tight = options.tight or (number % 2 == 1 and (source.emulate or device.place == HOST))
        guarded = GuardedCheck(case.problem, case.data, tight=tight, seed=number, in_place=case.in_place)

    def check(plan: Plan) -> Verdict:
        if case.large:
            return staged.check(plan)
        repeatable = case.data == "random" and plan.choice.query.deterministic and not source.emulate
        return guarded(plan, options.repeats if repeatable else 1)

    for plan in plans:
        if fault := check(plan).fault:
            settings = plan.choice.solution.parameters, plan.choice.query.deterministic
            return len(plans), [Failure(str(case.problem), fault, case.data, *settings, case.in_place)]
    return len(plans), []


def cases_of(library: Library, instance: Instance) -> list[Case]:
    if instance.static:
        problem = parse_problem(instance.static)
        large = problem.flops > _LARGEST_GUARDED_FLOPS
        return [Case(problem, "integer", sweep=True, large=large), Case(problem, "random", large=large)]

    @functools.cache
    def accepts(problem: Problem) -> bool:
        try:
            library.choose(problem, instance=instance)
        except UnservedError:
            return False
        return True

    book = lowering_of(instance.op).cases
    return list(book(instance, library.manifest.targets[instance.target].units).cases(accepts))


def _plans(library: Library, name: str, case: Case) -> Iterator[Plan]:
    """The default; for a sweep, also each value of each launch parameter that gives other launches, atomics allowed."""
    settings: list[dict[str, int]] = [{}]
    if case.sweep:
        settings += [{key: value} for key, values in library.launch_parameters(name).items() for value in values]
    seen = []
    for deterministic in (True, False) if case.sweep else (True,):
        for parameters in settings:
            try:
                choice = library.choose(case.problem, instance=name, parameters=parameters, deterministic=deterministic)
            except UnservedError:
                continue
            if choice.solution.launches not in seen:
                seen.append(choice.solution.launches)
                yield library.plan(case.problem, instance=name, parameters=parameters, deterministic=deterministic)
