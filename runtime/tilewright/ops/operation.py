"""The records that say what an operation is. A manifest stores them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from .binding import PlannedCall
from .block_scales import NO_BLOCK_SCALES
from .buffers import Buffer
from .problem import NO_WEIGHT, Problem


class OptionalField(NamedTuple):
    """A field that a library or a runtime may be too old to know. Then it has its `usual` value."""

    usual: int
    #: What a problem asks for when the field has another value.
    feature: str
    #: Other fields, which are 0 while it has the usual value.
    zeros: tuple[str, ...] = ()
    #: It only allows something, so a library that does not know it still serves the problem.
    is_permission: bool = False


#: Those of every operation.
OPTIONAL_FIELDS = {
    "bias_is_input": OptionalField(0, "a bias of the inputs' type"),
    "long_sums": OptionalField(0, "i8 sums so long that i32 may overflow"),
    "weight": OptionalField(0, "a quantised weight", tuple(NO_WEIGHT)[1:]),
    "tf32": OptionalField(0, "TF32", is_permission=True),
}
#: Of the operations that take `scale_a` and `scale_b`.
SCALE_FIELDS = {"block_scales": OptionalField(0, "block scales", tuple(NO_BLOCK_SCALES)[1:])}


@dataclass(frozen=True)
class Operation:
    """Exported as `OPERATION` by the operation's folder."""

    problem: type[Problem]
    #: Its name in a sentence.
    title: str
    layouts: tuple[str, ...]
    #: Gives a layout's own name for any spelling of it, or raises `ArgumentError`.
    layout_name: Callable[[Any], str]
    directions: tuple[str, ...]
    optional_fields: Mapping[str, OptionalField]
    #: Gives what reads the arguments of a plan of this problem.
    planned_call: Callable[[Any], PlannedCall]
    #: The directions in which every instance has an activation.
    activated_directions: tuple[str, ...] = ("forward",)
    #: The formula of a spec that names none.
    usual_formula: str = "acc"
    #: Subclasses of `problem` that have a line of their own, and run on its instances.
    variants: tuple[type[Problem], ...] = ()

    @property
    def name(self) -> str:
        return self.problem.op

    @property
    def buffers(self) -> tuple[Buffer, ...]:
        return self.problem.buffers

    def to_json(self) -> dict[str, Any]:
        return {
            "buffers": [buffer._asdict() for buffer in self.buffers],
            "scalars": list(self.problem.scalars),
            "optional_fields": {name: field.usual for name, field in self.optional_fields.items()},
        }
