"""Evaluates a manifest's recipes: whether an instance accepts a problem, what it would cost, and its launches."""

import operator
import re
from collections.abc import Callable, Mapping
from functools import cache
from itertools import compress
from typing import Any

from ..caching import cached_property
from ..ops.buffers import OPERAND_PREFIX
from ..problems import Problem
from .bundles import Bundle
from .expressions import Closure, Compiler, Scope
from .launches import Argument, CompactArguments, Launch, Signature, Solution
from .reader import Instance, Manifest

#: What running the trees of a damaged manifest raises.
SIGNS_OF_DAMAGE = (KeyError, IndexError, TypeError, ValueError, AttributeError, RecursionError)

#: For each buffer as recipes name it, its name in the problem and its place among a call's addresses.
_Slots = dict[str, tuple[str, int | None]]
_RANGES = {"i32": (-(2**31), 2**31 - 1), "u32": (0, 2**32 - 1)}
_MOST_BLOCKS = (2**31 - 1, 65535, 65535)
_MOST_HIP_THREADS = 2**32 - 1


class Refusal(Exception):
    """An instance does not accept a problem; the message says why."""


def call_buffers(problem: Problem) -> tuple[str, ...]:
    """The buffers whose addresses a call has, in order. That of the workspace follows, if there is one."""
    return "out", *(name for name in problem.operands if name != "out")


def buffer_slots(problem: Problem) -> dict[str, int]:
    """Where each buffer that the problem has stands among a call's addresses."""
    order = (*call_buffers(problem), "workspace")
    return {name: order.index(name) for name in (*problem.operands, "workspace")}


def _slots(problem: Problem, workspace_bytes: int) -> _Slots:
    slots: _Slots = {name: (name, slot) for name, slot in buffer_slots(problem).items()}
    slots |= {alias: slots[name] for name, alias in problem.recipe_names.items()}
    operands = [slots.pop(problem.buffer_of(each.name), None) for each in problem.formula_operands]
    slots |= {f"{OPERAND_PREFIX}{index}": each for index, each in enumerate(operands) if each}
    return slots if workspace_bytes else slots | {"workspace": ("workspace", None)}


class Recipe:
    """One recipe of a manifest. Each part is compiled when it is first used."""

    def __init__(self, number: int, manifest: Manifest, compiler: Compiler) -> None:
        self._number = number
        self._manifest = manifest
        self._exact = compiler

    @cached_property
    def entry(self) -> dict[str, Any]:
        """The manifest's entry, with its rules and arguments in place of their indexes."""
        entries = self._manifest.entries
        entry: dict[str, Any] = entries["recipes"][self._number]
        launches = [
            launch | {"arguments": [entries["arguments"][index] for index in launch["arguments"]]}
            for launch in entry["launches"]
        ]
        return entry | {"rules": [entries["rules"][index] for index in entry["rules"]], "launches": launches}

    def accept(self, instance: Instance, fields: Scope, parameters: Mapping[str, int]) -> Scope:
        """The instance's scope for the problem, its parameters defaulted. Raises `Refusal` at the first broken rule."""
        scope = fields.copy()
        scope.update(zip(_constant_names(len(instance.constants)), instance.constants, strict=True))
        for name in parameters:
            if name not in self._parameters:
                raise Refusal(f"it has no launch parameter {name}")
        for name, (default, least) in self._parameters.items():
            value = scope[f"%{name}"] = int(parameters[name] if name in parameters else default(scope)[0])
            if value < least and value != default(scope)[0]:
                raise Refusal(f"its launch parameter {name} is at least {least}, not {value}")
        for holds, rule in () if self._all_hold(scope)[0] else self._rules:
            if not holds(scope):
                raise Refusal(self.sentence(rule, scope))
        return scope

    def sentence(self, rule: dict[str, Any], scope: Scope) -> str:
        return re.sub(
            r"\{(\w+)[^{}]*\}", lambda name: str(self._exact(rule["values"][name[1]])(scope)), rule["sentence"]
        )

    def solution(self, scope: Scope, problem: Problem, kind: str) -> Solution:
        """Raises `Refusal` where an argument would not fit its type, or a launch the device."""
        conditions, workspace_bytes, cost, launches = self._solving
        made = [launch for launch in compress(launches, conditions(scope)) if launch.is_made(scope, kind)]

        def estimate() -> float:
            try:
                return float(cost(scope)[0])
            except SIGNS_OF_DAMAGE as error:
                raise self._manifest.damaged(error) from None

        def records() -> tuple[int, tuple[Launch, ...]]:
            try:
                slots = _slots(problem, size := int(workspace_bytes(scope)[0]))
                return size, tuple(launch.record(scope, slots) for launch in made)
            except SIGNS_OF_DAMAGE as error:
                raise self._manifest.damaged(error) from None

        parameters = {name: scope[f"%{name}"] for name in self._parameters}
        return Solution(parameters, estimate, records)

    @cached_property
    def _parameters(self) -> dict[str, tuple[Bundle, int]]:
        """The default and the least value of each."""
        parameters = self.entry["parameters"]
        return {each["name"]: (Bundle([each["default"]], self._exact), min(each["choices"])) for each in parameters}

    @cached_property
    def _all_hold(self) -> Bundle:
        return Bundle([_conjunction([rule["holds"] for rule in self.entry["rules"]])], self._exact)

    @cached_property
    def _rules(self) -> list[tuple[Closure, dict[str, Any]]]:
        return [(self._exact(rule["holds"]), rule) for rule in self.entry["rules"]]

    @cached_property
    def _solving(self) -> tuple[Bundle, Bundle, Bundle, list["_LaunchRecipe"]]:
        entry, compiler = self.entry, self._exact
        conditions = Bundle([launch["when"] for launch in entry["launches"]], compiler)
        launches = [_LaunchRecipe(launch, compiler) for launch in entry["launches"]]
        return conditions, Bundle([entry["workspace_bytes"]], compiler), Bundle([entry["cost"]], compiler), launches


def _conjunction(trees: list[Any]) -> Any:
    """It reads them in order, and stops at the first that is false."""
    half = len(trees) // 2
    return ["and", _conjunction(trees[:half]), _conjunction(trees[half:])] if half else (*trees, 1)[0]


@cache
def _constant_names(count: int) -> list[str]:
    return [f"${index}" for index in range(count)]


class _LaunchRecipe:
    def __init__(self, entry: dict[str, Any], compiler: Compiler) -> None:
        self._entry = entry
        self._compiler = compiler
        self._shape = [*entry["grid"], *entry["block"], entry["shared_bytes"]]
        # An i64 needs no check, since problems end at 2^48 elements.
        self._narrow = [(*_RANGES[each["type"]], each) for each in entry["arguments"] if each["type"] in _RANGES]

    def is_made(self, scope: Scope, kind: str) -> bool:
        """For a launch whose condition holds: whether it has any blocks. Raises `Refusal` if a limit forbids it."""
        values = self._limited(scope)
        grid, block, needed = _shape_of(values)
        if 0 in grid:
            return False
        for value, (least, most, entry) in zip(values[len(self._shape) :], self._narrow, strict=True):
            if not least <= value <= most:
                raise Refusal(f"its argument {entry['name']} would be {value}, which does not fit {entry['type']}")
        if kind == "cpu":
            return True
        for axis, blocks, threads, most in zip("xyz", grid, block, _MOST_BLOCKS, strict=True):
            limit = min(most, _MOST_HIP_THREADS // threads) if kind == "hip" else most
            if blocks > limit:
                raise Refusal(f"its grid would have {blocks} blocks along {axis}; the device takes {limit}")
        if needed > (limit := scope["shared_limit"]):
            raise Refusal(f"it needs {needed} bytes of shared memory; the device has {limit}")
        return True

    def record(self, scope: Scope, slots: _Slots) -> Launch:
        everything, names, cluster, attributes, arguments = self._recording
        values = everything(scope)
        (grid, block, shared_bytes), (binary, symbol) = _shape_of(values), values[names]
        return Launch.of_compact(
            arguments(values, slots),
            binary=binary or None,
            symbol=symbol,
            grid=grid,
            block=block,
            cluster=tuple(map(int, values[cluster])),
            attributes={name: int(values[place]) for name, place in attributes.items()},
            shared_bytes=shared_bytes,
        )

    @cached_property
    def _limited(self) -> Bundle:
        return Bundle([*self._shape, *(entry["value"] for _, _, entry in self._narrow)], self._compiler)

    @cached_property
    def _recording(self) -> tuple[Bundle, slice, slice, dict[str, int], "_ArgumentsRecipe"]:
        """All of the launch's trees, and where each part stands among their values."""
        entry, trees = self._entry, self._shape.copy()
        names, cluster = _added(trees, entry["binary"], entry["symbol"]), _added(trees, *entry["cluster"])
        attributes = {name: _added(trees, tree).start for name, tree in entry["attributes"].items()}
        arguments = _ArgumentsRecipe(entry["arguments"], trees)
        return Bundle(trees, self._compiler), names, cluster, attributes, arguments


def _shape_of(values: list[Any]) -> tuple[tuple[int, ...], tuple[int, ...], int]:
    """A launch's values start with its grid, its block and its shared bytes."""
    sizes = tuple(map(int, values[:7]))
    return sizes[:3], sizes[3:6], sizes[6]


def _added(trees: list[Any], *more: Any) -> slice:
    trees += more
    return slice(len(trees) - len(more), len(trees))


class _ArgumentsRecipe:
    """Adds the trees of a launch's arguments to `trees`, and makes the arguments from the values of those."""

    def __init__(self, entries: list[dict[str, Any]], trees: list[Any]) -> None:
        numbers = [each for each in entries if "value" in each]
        self._numbers = _added(trees, *(each["value"] for each in numbers))
        self._signature = Signature((each["name"], each["offset"], each["type"]) for each in entries)
        self._types = [float if each["type"] == "f32" else int for each in numbers]
        self._addresses = [_address_maker(each, trees) for each in entries if "value" not in each]

    def __call__(self, values: list[Any], slots: _Slots) -> CompactArguments:
        numbers = tuple(map(operator.call, self._types, values[self._numbers]))
        return CompactArguments(
            self._signature, numbers, tuple([address(values, slots) for address in self._addresses])
        )


def _address_maker(entry: dict[str, Any], trees: list[Any]) -> Callable[[list[Any], _Slots], Argument]:
    name, offset, kind = entry["name"], entry["offset"], entry["type"]
    where = _added(trees, entry["buffer"], entry["byte_offset"])
    inputs = {key: _added(trees, tree).start for key, tree in entry.get("inputs", {}).items()}
    axes = {key: _added(trees, *each) for key, each in entry.get("axes", {}).items()}

    def address(values: list[Any], slots: _Slots) -> Argument:
        content = None
        if inputs or axes:
            numbers = {key: values[place] for key, place in inputs.items()}
            content = _tensor_map(
                entry["mode"], numbers | {key: tuple(map(int, values[run])) for key, run in axes.items()}
            )
        buffer, byte_offset = values[where]
        named, slot = slots.get(buffer, (None, None))
        return Argument(name, offset, kind, content, named, int(byte_offset) if named else 0, slot)

    return address


def _tensor_map(mode: str, inputs: dict[str, Any]) -> dict[str, Any]:
    rank = len(inputs["dims"])
    defaults = {"element_strides": (1,) * rank, "interleave": 0, "swizzle": 0, "l2_promotion": 0, "oob_fill": 0}
    return {"mode": mode, "rank": rank, **defaults, **inputs}
