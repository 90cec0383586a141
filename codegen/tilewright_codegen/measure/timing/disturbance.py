"""Tells whether other programs took the cores while something was timed, and what the times still prove."""

import statistics
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

BUSY = "other programs were using the machine"
_MOST_WAITING = 0.1
_MOST_SCATTER = 0.25


@dataclass(frozen=True)
class Timing:
    """One contender's time for a call, in each batch. `waiting` is the share of their time that threads had no core."""

    samples_us: tuple[float, ...]
    waiting: float = 0.0

    @property
    def median_us(self) -> float:
        return statistics.median(self.samples_us)

    @property
    def best_us(self) -> float:
        return min(self.samples_us)

    @property
    def scatter(self) -> float:
        """All that shows of another program on a GPU, or of another virtual machine on the same cores."""
        return 1 - self.best_us / self.median_us

    @property
    def disturbed(self) -> bool:
        return self.waiting > _MOST_WAITING or self.scatter > _MOST_SCATTER

    @property
    def most_us(self) -> float:
        """On a quiet machine a call takes no longer than this: a disturbance only adds time."""
        return self.best_us if self.disturbed else self.median_us

    def least_us(self, threads: int) -> float:
        """Nor less than this. On a busy machine, a call that shares its work may have got only one of its threads."""
        if self.waiting > _MOST_WAITING:
            return self.best_us * (1 - self.waiting) / threads
        return self.best_us * (1 - self.scatter) if self.disturbed else self.best_us


class WaitingClock:
    """Starts when it is made."""

    def __init__(self) -> None:
        self._waited, self._ran = _waited_seconds(), time.process_time()

    def share(self) -> float:
        """Of the time that this process's threads wanted a core, the part that they had none."""
        waited = max(_waited_seconds() - self._waited, 0)
        return waited / max(waited + time.process_time() - self._ran, 1e-9)


def _waited_seconds() -> float:
    """Linux counts each thread's nanoseconds in the run queue. Where it does not, scatter is the only sign."""
    total = 0
    for path in Path("/proc/self/task").glob("*/schedstat"):
        with suppress(OSError, ValueError, IndexError):  # the thread has ended
            total += int(path.read_bytes().split()[1])
    return total / 1e9
