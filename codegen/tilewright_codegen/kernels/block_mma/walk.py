"""How the pipelined main loop walks a convolution's k.

Each step holds a run of channels at one tap; for backward-weight, a run of images at one pixel. The run's axis is
padded to whole steps. So all threads move by the same offset from step to step, and a few scalar additions find it.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from tilewright.dtypes import ITEMSIZE

from ...ops.conv.terms import SPATIAL, ConvTerms
from ...ops.conv.view import ConvView
from ...recipe import Rule, maximum


@dataclass(frozen=True)
class Digit:
    """One digit of a step's number, as C++."""

    name: str
    start: str  # takes it off `first`
    count: str  # of its values
    unit: str  # what the walk counts it in
    moves: Mapping[str, str]  # how far one of it moves `a` and `b`


@dataclass(frozen=True)
class ConvWalk:
    view: ConvView

    most_taps = 10  # along an axis, so that one register has a bit for each tap of all three

    @property
    def summed(self) -> str:
        return "image" if self.view.sums_pixels else "channel"

    def summed_stride(self, operand: str) -> str:
        return f"view.{self.view.roles[operand]}.{'outer' if self.view.sums_pixels else 'channel'}"

    @property
    def digits(self) -> list[Digit]:
        """The fastest first."""
        run, axes = str(self.view.run), SPATIAL[::-1]
        moves = {name: f"{run}u * {self.summed_stride(name)}" for name in "ab"}
        if self.view.sums_pixels:
            pixels = (self._spatial(axis, "pixels", "step", f"view.{axis}.step") for axis in axes)
            return [*pixels, Digit("image", "first", "first + 1", run, moves)]
        channel = Digit("channel", f"view.channels.take(first) / {run}", f"view.channels.value / {run}", run, moves)
        return [channel, *(self._spatial(axis, "taps", "dilation", "1") for axis in axes)]

    def _spatial(self, axis: str, counted: str, spacing: str, unit: str) -> Digit:
        roles, divisor = self.view.roles, f"view.{axis}.{counted}"
        moves = {
            name: f"(u32)view.{roles[name]}.{axis}" + f" * view.{axis}.{spacing}" * (roles[name] == "image")
            for name in "ab"
        }
        return Digit(axis, f"{divisor}.take(first)", f"{divisor}.value", unit, moves)

    def corner(self, operand: str) -> str:
        """What to add for the first pixel, which may lie in the padding."""
        return f" + view.{operand}_depth(0).offset" if self.view.sums_pixels else ""

    def rules(self, terms: ConvTerms) -> list[Rule]:
        if self.view.sums_pixels:
            return []
        taps, image = maximum(*terms.filter), self.view.tensors(terms)["image"]
        too_many = "the filter has {taps} taps along an axis; the pipelined loop takes {limit}"
        too_far = "{name} spans 2 GiB with its padding, too much for 32-bit offsets"
        return [
            Rule(taps <= self.most_taps, too_many, taps=taps, limit=self.most_taps),
            # Offsets count from the first pixel's corner, which lies in the padding.
            Rule(self.view.span(terms, "image") < 2**31 // ITEMSIZE[image.dtype] - 16, too_far, name=image.name),
        ]
