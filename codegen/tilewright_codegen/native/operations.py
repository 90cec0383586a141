"""The operations that have a C side, and the numbers by which C knows their keys and fields."""

import functools
from dataclasses import dataclass
from importlib import import_module, resources, util

from tilewright.caching import cached_property
from tilewright.epilogue.parser import MOST_OPERANDS
from tilewright.ops import OPERATIONS, Operation
from tilewright.ops.buffers import OPERAND_PREFIX
from tilewright.problems import Problem

from .. import ops
from ..ops.native import NativeSide

SHARED_KEYS = (
    *("dtype", "out_dtype", "bias", "bias_dtype", "activation", "epilogue", "operands", "count"),
    *("weight", "group", "zeros", "act_order", "precision"),
)
SHARED_FIELDS = (
    *("units", "shared_limit", "deterministic", "batch_invariant", "alpha", "beta"),
    *("activation", "outer_activation", "bias_kind", "bias_is_input", "long_sums"),
    *("weight", "group_shift", "group_size", "zeros", "act_order", "tf32"),
)
#: Each of a formula's operands has these fields, and then a stride for each of six axes.
OPERAND_FIELDS = ("type", "value", "align")
FIELDS_OF_OPERAND = len(OPERAND_FIELDS) + 6
FIRST_OWN_FIELD = len(SHARED_FIELDS) + MOST_OPERANDS * FIELDS_OF_OPERAND


@dataclass(frozen=True)
class NativeOperation:
    operation: Operation
    side: NativeSide

    @property
    def name(self) -> str:
        return self.operation.name

    @property
    def problems(self) -> dict[str, type[Problem]]:
        """By the first word of their lines. Each has its own `WORD_code` in C."""
        return {each.keyword(): each for each in (self.operation.problem, *self.operation.variants)}

    def file(self, name: str) -> str:
        return resources.files(f"{ops.__name__}.{self.name}").joinpath(name).read_text(encoding="utf-8")

    @cached_property
    def key_places(self) -> dict[str, int]:
        return {key: place for place, key in enumerate((*SHARED_KEYS, *self.side.keys))}

    @cached_property
    def field_places(self) -> dict[str, int]:
        places = {name: place for place, name in enumerate(SHARED_FIELDS)}
        of_operand = {name: place for place, name in enumerate(OPERAND_FIELDS)}
        of_operand |= {f"stride_{axis}": len(OPERAND_FIELDS) + at for axis, at in self.side.operand_axes.items()}
        for index in range(MOST_OPERANDS):
            first = len(SHARED_FIELDS) + index * FIELDS_OF_OPERAND
            places |= {f"{OPERAND_PREFIX}{index}_{name}": first + place for name, place in of_operand.items()}
        return places | {name: place for place, name in enumerate(self.side.fields, FIRST_OWN_FIELD)}

    @cached_property
    def fixed_fields(self) -> dict[str, int]:
        """Those of features that have no C side. They keep their usual values, since C refuses the features' keys."""
        fixed: dict[str, int] = {}
        for name, field in self.operation.optional_fields.items():
            fixed |= {name: field.usual, **dict.fromkeys(field.zeros, 0)}
        return {name: value for name, value in fixed.items() if name not in self.field_places}


@functools.cache
def native_operations() -> dict[str, NativeOperation]:
    modules = {name: f"{ops.__name__}.{name}.native" for name in OPERATIONS}
    return {
        name: NativeOperation(OPERATIONS[name], import_module(module).NATIVE)
        for name, module in modules.items()
        if util.find_spec(module)
    }
