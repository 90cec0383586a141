"""What the backend fused, what it left to Inductor, and why."""

from collections import Counter, defaultdict
from typing import NamedTuple


class Decision(NamedTuple):
    """One call of the library, one product that was left, or one call of attention that had a mask."""

    #: One of epilogue, gate, join, experts, product and left; attention for a mask that was dropped, and mask for one
    #: that was kept.
    kind: str
    #: The modules whose products it covers.
    layers: tuple[str, ...]
    #: The problem's line; for what stays with PyTorch, its operator and its shapes.
    problem: str
    #: Why it was left, what the fusion is estimated to gain, or what became of the mask.
    reason: str
    instance: str | None = None


class Report:
    """Collects the decisions of each graph that is compiled with it. Printed, it has an entry for each that differs."""

    def __init__(self) -> None:
        self.decisions: list[Decision] = []

    @property
    def fused(self) -> Counter[str]:
        """The calls of the library, by kind."""
        return Counter(each.kind for each in self.decisions if each.instance)

    @property
    def left(self) -> list[Decision]:
        return [each for each in self.decisions if each.kind == "left"]

    @property
    def attention(self) -> list[Decision]:
        """The calls of attention whose masks were dropped."""
        return [each for each in self.decisions if each.kind == "attention"]

    def __repr__(self) -> str:
        attention = f", attention={len(self.attention)}" * bool(self.attention)
        return f"Report(fused={dict(self.fused)}, left={len(self.left)}{attention})"

    def __str__(self) -> str:
        alike = defaultdict(list)
        for each in sorted(self.decisions, key=lambda each: not each.instance):
            alike[each._replace(layers=())].append(" + ".join(each.layers))
        attention = f", attention {len(self.attention)}" * bool(self.attention)
        lines = [f"fused {self.fused.total()}, left {len(self.left)}{attention}"]
        for (kind, _, problem, reason, instance), (layers, *others) in alike.items():
            lines.append(f"{kind}: {layers}" + f", and {len(others)} more" * bool(others))
            lines += [f"    {text}" for text in (problem, instance, reason) if text]
        return "\n".join(lines)
