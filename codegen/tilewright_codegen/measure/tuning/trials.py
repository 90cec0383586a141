"""Tries a few candidates of one problem against its best so far, on the device of this machine."""

import functools
import math
import time
from dataclasses import dataclass, replace
from typing import NamedTuple

from tilewright import Choice, Error, LibraryError, Plan, Problem
from tilewright.devices import HOST

from .. import timing
from ..isolation import Worker, WorkerHung
from ..opening import Source, opened, target_data
from ..timing.disturbance import Timing
from ..verification.guarded import GuardedCheck
from ..verification.stage import Staged, stage_for

_CLOSE = 1.1  # a candidate that screens within this factor of the champion is timed beside it
_CLEAR_WIN = 0.99
_LONG_CALL_US = 20_000
_LEAST_PATIENCE_SECONDS = 3
_MOST_GUARDED_ELEMENTS = 1 << 19


class Candidate(NamedTuple):
    instance: str
    parameters: tuple[tuple[str, int], ...] = ()

    @classmethod
    def of(cls, choice: Choice) -> "Candidate":
        return cls(choice.instance.name, tuple(sorted(choice.solution.parameters.items())))


@dataclass(frozen=True)
class Trial:
    """A candidate that `wins` was verified, and beat the champion. One that has a `fault` has no time."""

    candidate: Candidate
    time_us: float | None = None
    wins: bool = False
    fault: str | None = None
    hung: bool = False
    #: The champion's time over this one's, side by side.
    gain: float = 1.0
    #: Whether the machine was busy, and whether that left it open which of the two is faster.
    disturbed: bool = False
    undecided: bool = False


@dataclass(frozen=True)
class Job:
    source: Source
    problem: Problem
    deterministic: bool
    candidates: tuple[Candidate, ...]
    champion: Trial | None
    seconds: float


def run_job(worker: Worker, job: Job) -> list[Trial]:
    """A trial for each candidate that ended in the job's time."""
    deadline = time.monotonic() + job.seconds
    trials = []
    for candidate in job.candidates:
        try:
            # Starting a worker, compiling and making data are slow, and no sign of a hang.
            estimate_us = worker.call(_prepare, job, candidate, timeout=max(deadline - time.monotonic(), 0))
            usual_us = job.champion.time_us if job.champion and job.champion.time_us else 10 * estimate_us
            limit = min(_LEAST_PATIENCE_SECONDS + 50e-6 * usual_us, max(deadline - time.monotonic(), 0))
            trial = worker.call(_try, job, candidate, timeout=limit)
            if trial.undecided:  # many a disturbance is brief
                trial = worker.call(_try, job, candidate, timeout=min(limit, max(deadline - time.monotonic(), 0)))
        except LibraryError:
            raise
        except Error as error:
            if time.monotonic() >= deadline:
                break
            trial = Trial(candidate, fault=str(error), hung=isinstance(error, WorkerHung))
        if trial.fault:
            worker.stop()  # its context or its data may be spoilt
        if trial.wins:
            job = replace(job, champion=trial)
        trials.append(trial)
    return trials


def identify(source: Source, target: str | None) -> tuple[str, str]:
    """The target that is meant on this machine, and the name of its device."""
    sites = opened(source).sites
    return sites.target(target), sites.device(sites.target(target)).name


@functools.lru_cache(maxsize=4)
def _plan(source: Source, problem: Problem, deterministic: bool, candidate: Candidate) -> Plan:
    parameters = dict(candidate.parameters)
    return opened(source).plan(problem, instance=candidate.instance, parameters=parameters, deterministic=deterministic)


@functools.lru_cache(maxsize=1)
def _staged(source: Source, problem: Problem, target: str) -> Staged:
    stage = stage_for(source, target)
    return stage.place(problem, timing.operand_sets(problem, target_data(stage.device, target)))


@functools.lru_cache(maxsize=1)
def _guarded(problem: Problem) -> GuardedCheck | None:
    """A problem that is small enough is checked at every element, and for writes beside them."""
    spans = (operand.span() for operand in problem.operands.values())
    small = max(high - low for low, high in spans) <= 4 * _MOST_GUARDED_ELEMENTS
    batch, m, n, k = problem.gemm_sizes
    return GuardedCheck(problem, "random") if small and batch * m * max(n, k) <= _MOST_GUARDED_ELEMENTS else None


def _prepare(job: Job, candidate: Candidate) -> float:
    plan = _plan(job.source, job.problem, job.deterministic, candidate)
    staged = _staged(job.source, job.problem, plan.target)
    if not _guarded(job.problem):
        staged.expected()
    if job.champion:
        _plan(job.source, job.problem, job.deterministic, job.champion.candidate)
    return plan.choice.solution.estimate_us


def _try(job: Job, candidate: Candidate) -> Trial:
    plan = _plan(job.source, job.problem, job.deterministic, candidate)
    staged = _staged(job.source, job.problem, plan.target)
    best_us = (job.champion and job.champion.time_us) or math.inf
    usual_us = best_us if job.champion else plan.choice.solution.estimate_us
    rounds = 3 if usual_us < _LONG_CALL_US else 1
    contenders = {"candidate": functools.partial(staged.launch, plan)}
    own = timing.timings(contenders, staged, usual_us, rounds)["candidate"]
    if own.least_us(_threads(plan)) > _CLOSE * best_us:
        return Trial(candidate, own.most_us, disturbed=own.disturbed)
    trial = Trial(candidate, own.most_us, wins=True, disturbed=own.disturbed)
    if job.champion:
        champion = _plan(job.source, job.problem, job.deterministic, job.champion.candidate)
        contenders["champion"] = functools.partial(staged.launch, champion)
        both = timing.timings(contenders, staged, usual_us, rounds + 2 if usual_us < 10 * _LONG_CALL_US else 1)
        trial = judged(candidate, both["candidate"], both["champion"], _threads(plan), _threads(champion))
        if not trial.wins:
            return replace(trial, time_us=best_us / trial.gain)
    verdict = (_guarded(job.problem) or staged.check)(plan)
    return trial if verdict.correct else Trial(candidate, fault=verdict.fault)


def judged(candidate: Candidate, own: Timing, champion: Timing, threads: int, champion_threads: int) -> Trial:
    """A win must be more than noise explains. On a busy machine, only the gain that is certain is claimed."""
    disturbed, champion_least_us = own.disturbed or champion.disturbed, champion.least_us(champion_threads)
    gain = champion.most_us / own.most_us
    if own.most_us < min(_CLEAR_WIN * champion.most_us, champion_least_us):
        certain = champion_least_us / own.most_us if disturbed else gain
        return Trial(candidate, own.most_us, wins=True, gain=certain, disturbed=disturbed)
    undecided = disturbed and own.least_us(threads) < _CLEAR_WIN * champion.most_us
    return Trial(candidate, own.most_us, gain=gain, disturbed=disturbed, undecided=undecided)


def _threads(plan: Plan) -> int:
    """How many of the host's threads a call keeps busy."""
    blocks = max((launch.grid[0] for launch in plan.choice.solution.launches), default=1)
    return max(min(blocks, plan.device.units), 1) if plan.device.place == HOST else 1
