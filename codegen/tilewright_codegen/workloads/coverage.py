"""How well a library serves a problem on a target, judged from its manifest alone."""

from dataclasses import dataclass
from typing import Literal

from tilewright import Library, UnservedError

from .workload import Entry


@dataclass(frozen=True)
class Coverage:
    """`reason` says what makes the path slow, or why there is none."""

    problem: str
    count: int
    target: str
    status: Literal["served", "slow", "unserved"]
    instance: str | None = None
    reason: str | None = None


def coverage(library: Library, entry: Entry, target: str) -> Coverage:
    """A path is slow if it first copies an operand into another layout, or if a GPU loads one element at a time."""
    head = str(entry.problem), entry.count, target
    try:
        choice = library.choose(entry.problem, target)
    except UnservedError as error:
        return Coverage(*head, "unserved", reason=" ".join(str(error).split()))
    instance = choice.instance
    if any("repack" in launch.symbol for launch in choice.solution.launches):
        detour = f"repacks an operand through {choice.solution.workspace_bytes:,} bytes of workspace"
    elif instance.tile.get("vector") == 1 and library.manifest.targets[target].kind != "cpu":
        detour = "loads one element at a time"
    else:
        return Coverage(*head, "served", instance.name)
    reason = f"{instance.name} {detour}"
    # The refusal of a direct instance of the same family and layout says what to change.
    for other in library.instances(op=instance.op, target=target, dtype=instance.dtype, out_dtype=instance.out_dtype):
        alike = (other.kernel, other.layout, other.direction) == (
            instance.kernel,
            entry.problem.layout,
            instance.direction,
        )
        if (
            alike
            and (other.weight, other.precision) == (instance.weight, instance.precision)
            and other.tile.get("scales") == instance.tile.get("scales")
            and not other.repack
            and other.specialization in ("mnk_padding", instance.specialization)
        ):
            try:
                library.choose(entry.problem, instance=other)
            except UnservedError as error:
                return Coverage(*head, "slow", instance.name, f"{reason}; {str(error).partition('`: ')[2]}")
    return Coverage(*head, "slow", instance.name, reason)
