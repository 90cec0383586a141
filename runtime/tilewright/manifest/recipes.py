"""Evaluates a manifest's recipes: whether an instance accepts a problem, what it would cost, and its launches."""

import operator
import re
import struct
from collections.abc import Mapping
from functools import partial
from typing import Any

from ..caching import cached_property
from ..ops.buffers import OPERAND_PREFIX
from ..problems import Problem
from .bundles import Bundle, Guarded
from .expressions import Closure, Compiler, Scope
from .launches import FORMATS, CompactArguments, Launch, Parameter, Signature, Slots, Solution
from .reader import Instance, Manifest

#: What running the trees of a damaged manifest raises.
SIGNS_OF_DAMAGE = (KeyError, IndexError, TypeError, ValueError, AttributeError, RecursionError)

_RANGES = {"i32": (-(2**31), 2**31 - 1), "u32": (0, 2**32 - 1)}
_MOST_BLOCKS = (2**31 - 1, 65535, 65535)
_MOST_HIP_THREADS = 2**32 - 1


class Refusal(Exception):
    """An instance does not accept a problem; the message says why."""


def call_buffers(problem: Problem) -> tuple[str, ...]:
    """The buffers whose addresses a call has, in order. That of the workspace follows, if there is one."""
    return "out", *[name for name in problem.operands if name != "out"]


def buffer_slots(problem: Problem) -> dict[str, int]:
    """Where each buffer that the problem has stands among a call's addresses."""
    order = (*call_buffers(problem), "workspace")
    return {name: order.index(name) for name in (*problem.operands, "workspace")}


def _slots(problem: Problem, workspace_bytes: int) -> Slots:
    slots: dict[str, tuple[str, int | None]] = {name: (name, slot) for slot, name in enumerate(call_buffers(problem))}
    slots["workspace"] = "workspace", len(slots) if workspace_bytes else None
    for name, alias in problem.recipe_names.items():
        slots[alias] = slots[name]
    if problem.formula_operands:
        operands = [slots.pop(problem.buffer_of(each.name), None) for each in problem.formula_operands]
        slots |= {f"{OPERAND_PREFIX}{index}": each for index, each in enumerate(operands) if each}
    return slots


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

    def solve(
        self, instance: Instance, fields: Scope, parameters: Mapping[str, int], problem: Problem, kind: str
    ) -> Solution:
        """Raises `Refusal` at a broken rule, or where an argument would not fit its type or a launch the device."""
        scope, (workspace_bytes, *taken) = self._evaluate(instance, fields, parameters)
        made = [
            (launch, checked)
            for launch, values in zip(self._launches, taken, strict=True)
            if values and (checked := launch.checked(values, kind, scope["shared_limit"]))
        ]
        settled = {name: scope[f"%{name}"] for name in self._parameters}
        estimate = partial(self._estimate, instance, fields, settled)  # the scope is too large to keep with each call
        return Solution(settled, estimate, partial(self._records, problem, workspace_bytes, made))

    def accept(self, instance: Instance, fields: Scope, parameters: Mapping[str, int]) -> Scope:
        """The instance's scope for the problem, its parameters defaulted. Raises `Refusal` at the first broken rule."""
        return self._evaluate(instance, fields, parameters)[0]

    def sentence(self, rule: dict[str, Any], scope: Scope) -> str:
        return re.sub(
            r"\{(\w+)[^{}]*\}", lambda name: str(self._exact(rule["values"][name[1]])(scope)), rule["sentence"]
        )

    def _evaluate(self, instance: Instance, fields: Scope, parameters: Mapping[str, int]) -> tuple[Scope, list[Any]]:
        """The scope; and the workspace's size, then the values of each launch or None where it is not taken."""
        scope = fields | instance.named_constants
        if parameters:
            self._pin(parameters, scope)
        (values,) = self._everything(scope)
        if values is None:
            raise Refusal(next(self.sentence(rule, scope) for holds, rule in self._rules if not holds(scope)))
        return scope, values

    def _estimate(self, instance: Instance, fields: Scope, parameters: Mapping[str, int]) -> float:
        scope = fields | instance.named_constants
        scope.update({f"%{name}": value for name, value in parameters.items()})
        try:
            return float(self._cost(scope)[0])
        except SIGNS_OF_DAMAGE as error:
            raise self._manifest.damaged(error) from None

    def _records(
        self, problem: Problem, workspace_bytes: float, made: list[tuple["_LaunchRecipe", tuple[Any, ...]]]
    ) -> tuple[int, tuple[Launch, ...]]:
        try:
            slots = _slots(problem, size := int(workspace_bytes))
            return size, tuple([launch.record(values, slots) for launch, values in made])
        except SIGNS_OF_DAMAGE as error:
            raise self._manifest.damaged(error) from None

    def _pin(self, parameters: Mapping[str, int], scope: Scope) -> None:
        for name in parameters:
            if name not in self._parameters:
                raise Refusal(f"it has no launch parameter {name}")
        scope.update({f"%{name}": int(value) for name, value in parameters.items()})
        for name, entry in self._parameters.items():
            if name in parameters and (value := scope[f"%{name}"]) < (least := min(entry["choices"])):
                self._everything(scope)  # sets the other parameters, which this one's default may read
                if value != self._exact(entry["default"])(scope):
                    raise Refusal(f"its launch parameter {name} is at least {least}, not {value}")

    @cached_property
    def _parameters(self) -> dict[str, dict[str, Any]]:
        return {each["name"]: each for each in self.entry["parameters"]}

    @cached_property
    def _everything(self) -> Bundle:
        """One bundle, since parameters, rules and launches have most of their subtrees in common."""
        all_hold = _conjunction([rule["holds"] for rule in self.entry["rules"]])
        launches = [Guarded(each.when, each.trees) for each in self._launches]
        defaults = {f"%{name}": each["default"] for name, each in self._parameters.items()}
        return Bundle([Guarded(all_hold, [self.entry["workspace_bytes"], *launches])], self._exact, defaults)

    @cached_property
    def _launches(self) -> list["_LaunchRecipe"]:
        return [_LaunchRecipe(launch) for launch in self.entry["launches"]]

    @cached_property
    def _cost(self) -> Bundle:
        return Bundle([self.entry["cost"]], self._exact)

    @cached_property
    def _rules(self) -> list[tuple[Closure, dict[str, Any]]]:
        return [(self._exact(rule["holds"]), rule) for rule in self.entry["rules"]]


def _conjunction(trees: list[Any]) -> Any:
    """It reads them in order, and stops at the first that is false."""
    half = len(trees) // 2
    return ["and", _conjunction(trees[:half]), _conjunction(trees[half:])] if half else (*trees, 1)[0]


class _LaunchRecipe:
    """Lists a launch's `trees`, and makes the launch from their values."""

    def __init__(self, entry: dict[str, Any]) -> None:
        self.when = entry["when"]
        self.trees = trees = [*entry["grid"], *entry["block"], *entry["cluster"], entry["shared_bytes"]]
        self._names = _added(trees, entry["binary"], entry["symbol"])
        self._attributes = [(name, _added(trees, tree).start) for name, tree in entry["attributes"].items()]
        arguments = entry["arguments"]
        numbers = _added(trees, *(each["value"] for each in arguments if "value" in each))
        places = iter(range(numbers.start, numbers.stop))
        self._parameters = [
            Parameter(each["name"], each["offset"], each["type"], next(places))
            if "value" in each
            else _address_parameter(each, trees)
            for each in arguments
        ]
        # Each value is a whole number, but for texts and the arguments of type f32.
        texts: list[int | slice] = [self._names.start, self._names.start + 1]
        texts += [each.inputs["mode"] for each in self._parameters if each.inputs]
        kinds = {place: "i64" for place in range(len(trees)) if place not in texts}
        kinds |= {each.place: each.type for each in self._parameters}
        whole = {place: kind for place, kind in kinds.items() if kind == "i64" or kind in _RANGES}
        self._whole_places = [*whole]
        tested = {(repr(trees[place]), kind): place for place, kind in whole.items()}  # many have the same tree
        self._tested_values = operator.itemgetter(*tested.values(), 0)  # with one place, a getter would give no tuple
        self._pack_tested = struct.Struct(f"={''.join(FORMATS[kind] for _, kind in tested)}q").pack

    def checked(self, values: list[Any], kind: str, shared_limit: int) -> tuple[Any, ...] | None:
        """The values, ready to pack, or None if the launch has no blocks. Raises `Refusal` if a limit forbids it."""
        try:
            self._pack_tested(*self._tested_values(values))  # the quickest test of all their types and ranges
        except struct.error:
            if not all(map(int, values[:3])):
                return None
            self._make_whole(values)
        x, y, z, needed = values[0], values[1], values[2], values[9]
        if not (x and y and z):
            return None
        if kind == "cpu":
            return tuple(values)
        if kind == "hip" or x > _MOST_BLOCKS[0] or y > _MOST_BLOCKS[1] or z > _MOST_BLOCKS[2]:
            for axis, blocks, threads, most in zip("xyz", (x, y, z), values[3:6], _MOST_BLOCKS, strict=True):
                limit = min(most, _MOST_HIP_THREADS // threads) if kind == "hip" else most
                if blocks > limit:
                    raise Refusal(f"its grid would have {blocks} blocks along {axis}; the device takes {limit}")
        if needed > shared_limit:
            raise Refusal(f"it needs {needed} bytes of shared memory; the device has {shared_limit}")
        return tuple(values)

    def record(self, values: tuple[Any, ...], slots: Slots) -> Launch:
        sizes, (binary, symbol) = tuple(map(operator.index, values[:10])), values[self._names]
        members = {
            "binary": binary or None,
            "symbol": symbol,
            "grid": sizes[:3],
            "block": sizes[3:6],
            "cluster": sizes[6:9],
            "attributes": {name: int(values[place]) for name, place in self._attributes},
            "shared_bytes": sizes[9],
            "compact": tuple.__new__(CompactArguments, (self._signature, values, slots)),
        }
        return Launch.of_compact(members)

    def _make_whole(self, values: list[Any]) -> None:
        """Refuses an argument that is out of range. An i64 needs no check, since problems end at 2^48 elements."""
        for each in self._parameters:
            if (bounds := _RANGES.get(each.type)) and not bounds[0] <= (value := values[each.place]) <= bounds[1]:
                raise Refusal(f"its argument {each.name} would be {value}, which does not fit {each.type}")
        for place in self._whole_places:
            values[place] = int(values[place])

    @cached_property
    def _signature(self) -> Signature:
        return Signature(self._parameters)


def _added(trees: list[Any], *more: Any) -> slice:
    trees += more
    return slice(len(trees) - len(more), len(trees))


def _address_parameter(entry: dict[str, Any], trees: list[Any]) -> Parameter:
    """Adds the trees of a pointer or a tensor map to `trees`."""
    place = _added(trees, entry["buffer"], entry["byte_offset"]).start
    inputs = _tensor_map_inputs(entry, trees) if entry.get("inputs") or entry.get("axes") else {}
    return Parameter(entry["name"], entry["offset"], entry["type"], place, inputs)


def _tensor_map_inputs(entry: dict[str, Any], trees: list[Any]) -> dict[str, int | slice]:
    rank = len(entry["axes"]["dims"])
    usual = {"mode": ["text", entry["mode"]], "rank": rank, "element_strides": (1,) * rank}
    usual |= {"interleave": 0, "swizzle": 0, "l2_promotion": 0, "oob_fill": 0}
    inputs = usual | entry.get("inputs", {}) | {key: tuple(each) for key, each in entry["axes"].items()}
    return {
        key: _added(trees, *each) if isinstance(each, tuple) else _added(trees, each).start
        for key, each in inputs.items()
    }
