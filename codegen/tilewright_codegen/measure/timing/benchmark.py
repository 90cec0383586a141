"""Checks and times problems as the library selects them, beside a peer, and sums the results up."""

import os
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from tilewright import Choice, Error, Library, LibraryError, Plan, Problem, UnservedError
from tilewright.devices import HOST
from tilewright.select.catalog import is_disabled

from ...ops import lowering_of
from ...ops.peers import NoPeer
from ..isolation import Worker
from ..opening import Source, opened, target_data
from ..verification.guarded import GuardedCheck
from ..verification.stage import Staged, bytes_moved, stage_for
from ..verification.tolerance import Verdict
from . import interleaving
from .disturbance import BUSY
from .peers import Peer, peer_for

# Up to this, `thorough` checks every element if the reference can afford to.
_GUARDED_BYTES = 1 << 26
_SECONDS_FOR_A_PROBLEM = 900
_DEPENDENT_LAUNCH = "TILEWRIGHT_DEPENDENT_LAUNCH"


@dataclass(frozen=True)
class Settings:
    """`only` is a family, or a pattern of names, to choose among. `thorough` checks all it can of each result."""

    target: str | None = None
    instance: str | None = None
    parameters: Mapping[str, int] = field(default_factory=dict)
    only: str | None = None
    deterministic: bool = True
    peer: bool = True
    thorough: bool = False
    rounds: int = interleaving.ROUNDS
    #: Another library, such as an earlier build, whose choice is timed in the same run.
    baseline: Source | None = None


@dataclass
class Result:
    """One problem's figures. Times are microseconds; `ratio` is the peer's over ours."""

    problem: str
    instance: str | None = None
    #: As in `Choice`, with the tuned problem nearby whose winner was taken.
    reason: str | None = None
    near: str | None = None
    parameters: dict[str, int] = field(default_factory=dict)
    device: str | None = None
    correct: bool = False
    fault: str | None = None
    max_error: float | None = None
    checked_elements: int = 0
    time_us: float | None = None
    #: With dependent launch off, where the solution uses it.
    serial_time_us: float | None = None
    floor_us: float | None = None
    #: The part of each time on a GPU, ours and the peer's, that is the foreign kernel after the call.
    neighbour_us: float | None = None
    tflops: float | None = None
    gbps: float | None = None
    peer: str | None = None
    peer_time_us: float | None = None
    ratio: float | None = None
    note: str | None = None
    baseline_time_us: float | None = None

    @property
    def tuned(self) -> bool:
        """Whether a measurement of this problem, or of one nearby, made the choice."""
        return self.reason in ("tuned", "shipped") or self.near is not None


def measure(
    source: Source, problems: Iterable[Problem], settings: Settings, fatal: tuple[type[Error], ...] = ()
) -> Iterator[Result]:
    """Yields a result for each problem. One that is not served, crashes or hangs has only a fault.

    An error of a class in `fatal` is raised instead.
    """
    with Worker() as worker:
        for problem in problems:
            try:
                result = worker.call(_measure_in_worker, source, problem, settings, timeout=_SECONDS_FOR_A_PROBLEM)
            except Error as error:
                if isinstance(error, (LibraryError, *fatal)):
                    raise
                result = Result(str(problem), fault=str(error))
            if not result.correct:
                worker.stop()
            yield result


def summary(results: Sequence[Result]) -> dict[str, Any]:
    """Geometric means and worst cases, over the problems that have each figure."""

    def mean(values: Sequence[float]) -> float | None:
        return statistics.geometric_mean(values) if values else None

    ratios = [each.ratio for each in results if each.ratio]
    untuned = [each.ratio for each in results if each.ratio and not each.tuned]
    gains = [each.baseline_time_us / each.time_us for each in results if each.baseline_time_us and each.time_us]
    serial = [
        each.peer_time_us / (each.serial_time_us or each.time_us)
        for each in results
        if each.peer_time_us and each.time_us
    ]
    return {
        "problems": len(results),
        "failed": sum(not each.correct for each in results),
        "compared": len(ratios),
        "mean_ratio": mean(ratios),
        "worst_ratio": min(ratios, default=None),
        "tuned": sum(each.tuned for each in results),
        "untuned_mean_ratio": mean(untuned),
        "serial_mean_ratio": mean(serial),
        "serial_worst_ratio": min(serial, default=None),
        "baseline_mean_ratio": mean(gains),
        "baseline_worst_ratio": min(gains, default=None),
        "mean_over_floor": mean([each.time_us / max(each.floor_us or 0, 1) for each in results if each.time_us]),
    }


def _measure_in_worker(source: Source, problem: Problem, settings: Settings) -> Result:
    library = opened(source)
    choice = _choose(library, problem, settings)
    plan = _plan(library, choice)
    target = target_data(plan.device, plan.target)
    near = str(choice.near) if choice.near else None
    result = Result(str(problem), plan.instance.name, choice.reason, near, choice.solution.parameters, plan.device.name)
    staged = stage_for(source, plan.target).place(
        problem, 1 if source.emulate else interleaving.operand_sets(problem, target)
    )
    verdict = _check(plan, staged, settings.thorough)
    result.correct, result.fault = verdict.correct, verdict.fault
    result.max_error, result.checked_elements = verdict.max_error, verdict.elements
    if source.emulate and target.is_gpu:
        result.note = "emulated, so not timed"
    elif verdict.correct:
        result.floor_us = interleaving.floor_us(problem, target, plan.device.units)
        _time(result, library, plan, staged, settings)
    return result


def _choose(library: Library, problem: Problem, settings: Settings) -> Choice:
    target, deterministic = settings.target, settings.deterministic
    if not settings.only:
        pinned = settings.parameters
        return library.choose(
            problem, target, instance=settings.instance, parameters=pinned, deterministic=deterministic
        )
    for choice in library.choices(problem, target, deterministic=deterministic):
        if is_disabled(choice.instance, (settings.only,)):
            return choice
    raise UnservedError(f"no instance that matches {settings.only!r} accepts `{problem}`")


def _plan(library: Library, choice: Choice) -> Plan:
    query, parameters = choice.query, choice.solution.parameters
    return library.plan(
        query.problem, instance=choice.instance, parameters=parameters, deterministic=query.deterministic
    )


def _check(plan: Plan, staged: Staged, thorough: bool) -> Verdict:
    problem = plan.problem
    if not thorough:
        return staged.check(plan)
    spans = sum(high - low for low, high in (operand.span() for operand in problem.operands.values()))
    most_bytes = _GUARDED_BYTES // (8 if problem.epilogue else 1)  # each step of a formula is a few passes in float64
    if problem.flops <= lowering_of(problem.op).definition.affordable_flops and spans <= most_bytes:
        return GuardedCheck(problem, "random")(plan)
    return staged.check(plan, reads=1 << 24)


def _time(result: Result, library: Library, plan: Plan, staged: Staged, settings: Settings) -> None:
    on_host = plan.device.place == HOST
    contenders = {"ours": _through_arrays(plan, staged) if on_host else partial(staged.launch, plan)}
    if any(launch.attributes.get("dependent_launch") for launch in plan.choice.solution.launches):
        before = os.environ.get(_DEPENDENT_LAUNCH, "1")
        os.environ[_DEPENDENT_LAUNCH] = "0"
        contenders["serial"] = partial(staged.launch, _plan(library, plan.choice))
        os.environ[_DEPENDENT_LAUNCH] = before
    if settings.baseline:
        with suppress(UnservedError):
            baseline = opened(settings.baseline)
            other = _plan(baseline, _choose(baseline, plan.problem, settings))
            contenders["baseline"] = _through_arrays(other, staged) if on_host else partial(staged.launch, other)
    peer: Peer | None = None
    if settings.peer:
        try:
            peer = peer_for(staged, plan.device)
            contenders["peer"] = peer.call
        except NoPeer as error:
            result.note = f"no peer: {error}"
    stopwatch, estimate_us = peer.stopwatch if peer else None, plan.choice.solution.estimate_us
    timings = interleaving.timings(contenders, staged, estimate_us, settings.rounds, stopwatch)
    if any(each.disturbed for each in timings.values()):
        result.note = "; ".join(filter(None, [result.note, f"{BUSY}, so times may be far off"]))
    times = {key: each.median_us for key, each in timings.items()}
    result.neighbour_us = None if on_host else interleaving.neighbour_us(plan.device)
    result.time_us, result.serial_time_us = times["ours"], times.get("serial")
    result.baseline_time_us = times.get("baseline")
    result.tflops = plan.problem.flops / times["ours"] / 1e6
    result.gbps = bytes_moved(plan.problem) / times["ours"] / 1e3
    if peer:
        result.peer, result.peer_time_us, result.ratio = peer.name, times["peer"], times["peer"] / times["ours"]


def _through_arrays(plan: Plan, staged: Staged) -> interleaving.Contender:
    """Beside NumPy, ours is timed as users call it, with the plan's checks of its arrays."""
    problem, peers = plan.problem, lowering_of(plan.problem.op).peers
    if not peers.numpy or peers.in_steps(problem) or problem.weight or 0 in problem.gemm_sizes:
        return partial(staged.launch, plan)
    arrays: dict[str, Any] = peers.numpy.arrays(problem, staged.sets[0])
    first, second = map(arrays.pop, problem.inputs)
    return lambda _index, _stream: plan(first, second, **arrays)
