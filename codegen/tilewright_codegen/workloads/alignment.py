"""Alignments in a log are those of the run that wrote it, and need not hold on another device.

On the CPU, weights that are mapped from a checkpoint often lie at 8 bytes. A GPU's copies of them are fully aligned.
"""

from collections import Counter
from collections.abc import Iterable

from tilewright import Problem
from tilewright.problems import FULL_ALIGNMENT

from .workload import Entry


def aligned(problem: Problem) -> Problem:
    """The problem on arrays that were each allocated on their own."""
    return problem.replace(**{key: FULL_ALIGNMENT for key in problem.given() if key.startswith("align")})


def aligned_entries(entries: Iterable[Entry]) -> list[Entry]:
    counts: Counter[Problem] = Counter()
    for entry in entries:
        counts[aligned(entry.problem)] += entry.count
    return [Entry(*item) for item in counts.items()]


def misalignment_note(problems: Iterable[Problem], target: str) -> str | None:
    """What to tell someone who takes these problems to a GPU, if any has an address that is not fully aligned."""
    alignments = [problem.align for problem in problems if problem.align < FULL_ALIGNMENT]
    if not alignments:
        return None
    return (
        f"{len(alignments):,} of the workload's problems have align={max(alignments)} or less, which is slow on "
        f"{target}. A log made on the CPU has this where a GPU would not; `tilewright workload --aligned` removes it"
    )
