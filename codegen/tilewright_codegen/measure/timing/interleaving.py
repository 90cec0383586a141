"""Times contenders beside each other: interleaved, and as a median.

On a GPU it replays a captured graph, whose calls rotate through inputs that are not in L2. A foreign kernel
follows each call, and is counted.
"""

import math
import statistics
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from typing import TypeAlias, TypeVar

from tilewright import Problem
from tilewright.devices import HOST, Device

from ...targets import Target
from .. import memory
from ..verification.stage import Staged, bytes_moved
from .disturbance import Timing, WaitingClock
from .neighbour import neighbour

#: Enqueues one call on a stream, given the index of a set of operands.
Contender: TypeAlias = Callable[[int, int], object]
Stopwatch: TypeAlias = Callable[[Callable[[int], None]], AbstractContextManager[Callable[[], float]]]
Key = TypeVar("Key")

ROUNDS = 7
_MOST_SETS = 1024  # so operands under 100 KB stay in an H100's L2, for every contender alike
_MOST_BYTES = 1 << 32  # of all sets, where a call reads little of what it is given
_GPU_BATCH_US = 500
_CPU_BATCH_US = 3000
_NEIGHBOURS_TIMED = 400
_LONGEST_WARMED_US = 50_000
_SETTLING_SECONDS = 0.02  # threads that wake together share one core until the scheduler moves them


def floor_us(problem: Problem, target: Target, units: int | None = None) -> float:
    """The larger of operations over the peak rate and bytes over the bandwidth, both from the target's data file."""
    peak = target.peak.get(problem.precision, target.peak[problem.dtype]) * (units or target.units) / target.units
    return 1e6 * max(problem.flops / peak, bytes_moved(problem) / target.bandwidth)


def operand_sets(problem: Problem, target: Target) -> int:
    """How many sets of operands together are twice a GPU's last cache."""
    if not target.is_gpu:
        return 1
    held = sum(high - low for low, high in (operand.span() for operand in problem.operands.values()))
    wanted = math.ceil(2 * max(target.l2_bytes, target.l3_bytes) / max(bytes_moved(problem), 1))
    return min(wanted, _MOST_SETS, math.ceil(_MOST_BYTES / max(held, 1)))


def median_times_us(
    contenders: Mapping[Key, Contender],
    staged: Staged,
    estimate_us: float,
    rounds: int = ROUNDS,
    peer_stopwatch: Stopwatch | None = None,
) -> dict[Key, float]:
    """The median of each contender's `timings`."""
    found = timings(contenders, staged, estimate_us, rounds, peer_stopwatch)
    return {key: each.median_us for key, each in found.items()}


def timings(
    contenders: Mapping[Key, Contender],
    staged: Staged,
    estimate_us: float,
    rounds: int = ROUNDS,
    peer_stopwatch: Stopwatch | None = None,
) -> dict[Key, Timing]:
    """The time of one call of each contender, from batches that are long enough for their start not to count."""
    stopwatch = peer_stopwatch or staged.device.stopwatch
    on_host, sets = staged.device.place == HOST, len(staged.sets)
    batch_us = _CPU_BATCH_US if on_host else _GPU_BATCH_US
    calls = sets * max(1, round(batch_us / max(estimate_us, 10 if on_host else 4) / sets))
    after_each = None if on_host else neighbour(staged.device)

    def batch(call: Contender, stream: int) -> None:
        for index in range(calls):
            call(index % sets, stream)
            if after_each:
                after_each(stream)

    with ExitStack() as stack:
        watches = {}
        for key, call in contenders.items():
            if not on_host:
                call(0, memory.STREAM)
                staged.device.synchronize(memory.STREAM)
            watches[key] = stack.enter_context(stopwatch(partial(batch, call)))
        samples: dict[Key, list[float]] = {key: [] for key in watches}
        clock = WaitingClock()
        for turn in range(rounds):
            for key in reversed(watches) if turn % 2 else watches:
                if on_host and peer_stopwatch:
                    _wait_for_idle_threads()
                    _warm_up(watches[key], _SETTLING_SECONDS, estimate_us)
                elif turn == 0:
                    _warm_up(watches[key], 0, estimate_us)
                samples[key].append(watches[key]())
        waiting = clock.share() if on_host else 0.0
    return {key: Timing(tuple(1e6 * each / calls for each in seconds), waiting) for key, seconds in samples.items()}


def neighbour_us(device: Device) -> float:
    """What the foreign kernel adds to every time on a GPU, measured with nothing between."""
    enqueue = neighbour(device)

    def batch(stream: int) -> None:
        for _ in range(_NEIGHBOURS_TIMED):
            enqueue(stream)

    with device.stopwatch(batch) as watch:
        return 1e6 * statistics.median(watch() for _ in range(ROUNDS)) / _NEIGHBOURS_TIMED


def _warm_up(watch: Callable[[], float], seconds: float, estimate_us: float) -> None:
    """Fills the caches; on a GPU, uploads the graph. A long call does without."""
    while seconds >= 0 and estimate_us < _LONGEST_WARMED_US:
        seconds -= max(watch(), 1e-6)


def _wait_for_idle_threads() -> None:
    """Thread pools spin for a while after a call, and would take cores from the next contender."""
    for _ in range(100):
        used = time.process_time()
        time.sleep(0.005)
        if time.process_time() - used < 0.0005:
            return
