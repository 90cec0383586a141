"""What a spec asks of a family, and how the family declines."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tilewright.dtypes import IEEE, TF32
from tilewright.epilogue import Form
from tilewright.problems import Problem

from ..targets import Target

TileValue = int | str | bool


@dataclass(frozen=True)
class Request:
    """One point of a spec's sweep. `tile` holds only the keys that the spec gave."""

    target: Target
    op: str
    family: str
    dtype: str
    out_dtype: str
    layout: str
    specialization: str
    tile: Mapping[str, Any]
    direction: str = "forward"
    repack: bool = False
    static: Problem | None = None
    #: The formula to compile in, in place of the activation.
    form: Form | None = None
    #: The type of B's codes, if it is a quantised weight.
    weight: str = ""
    #: Whether a grouped product should read the rows of A through an index. A design that does has a true `gathers`.
    gathers: bool = False
    #: With `tf32`, the kernel multiplies f32 inputs as that. A family that can has the attribute `precisions`.
    precision: str = IEEE

    @property
    def arithmetic(self) -> str:
        """What its products are worked out in: the name of a matrix instruction's type, and of a peak rate."""
        return TF32 if self.precision == TF32 else self.dtype


class Impossible(Exception):
    """A request that its family cannot build.

    `reason` is a phrase without numbers, by which `check` counts drops; `message` gives the rule with its numbers.
    `keys` are the tile keys worth changing, likeliest first: the spec reader searches them for the nearest that works.
    """

    def __init__(self, reason: str, message: str, keys: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.reason = reason
        self.message = message
        self.keys = keys
