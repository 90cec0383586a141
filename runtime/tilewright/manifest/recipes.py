"""Evaluates a manifest's recipes: whether an instance accepts a problem, what it would cost, and its launches."""

import operator
import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from ..caching import cached_property
from ..ops.buffers import OPERAND_PREFIX
from ..problems import Problem
from .bundles import Bundle, Guarded
from .expressions import Closure, Compiler, Scope
from .launches import Argument, CompactArguments, Launch, Signature, Solution
from .reader import Instance, Manifest

#: What running the trees of a damaged manifest raises.
SIGNS_OF_DAMAGE = (KeyError, IndexError, TypeError, ValueError, AttributeError, RecursionError)

#: For each buffer as recipes name it, its name in the problem and its place among a call's addresses.
_Slots = dict[str, tuple[str, int | None]]
_NO_BUFFER = None, None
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


def _slots(problem: Problem, workspace_bytes: int) -> _Slots:
    slots: _Slots = {name: (name, slot) for slot, name in enumerate(call_buffers(problem))}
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
            (launch, values)
            for launch, values in zip(self._launches, taken, strict=True)
            if values and launch.is_made(values, kind, scope["shared_limit"])
        ]

        def estimate() -> float:
            try:
                return float(self._cost(scope)[0])
            except SIGNS_OF_DAMAGE as error:
                raise self._manifest.damaged(error) from None

        def records() -> tuple[int, tuple[Launch, ...]]:
            try:
                slots = _slots(problem, size := int(workspace_bytes))
                return size, tuple([launch.record(values, slots) for launch, values in made])
            except SIGNS_OF_DAMAGE as error:
                raise self._manifest.damaged(error) from None

        return Solution({name: scope[f"%{name}"] for name in self._parameters}, estimate, records)

    def accept(self, instance: Instance, fields: Scope, parameters: Mapping[str, int]) -> Scope:
        """The instance's scope for the problem, its parameters defaulted. Raises `Refusal` at the first broken rule."""
        return self._evaluate(instance, fields, parameters)[0]

    def sentence(self, rule: dict[str, Any], scope: Scope) -> str:
        return re.sub(
            r"\{(\w+)[^{}]*\}", lambda name: str(self._exact(rule["values"][name[1]])(scope)), rule["sentence"]
        )

    def _evaluate(self, instance: Instance, fields: Scope, parameters: Mapping[str, int]) -> tuple[Scope, list[Any]]:
        """The scope; and the workspace's size, then the values of each launch or None where it is not taken."""
        scope = fields.copy()
        scope.update(zip(_constant_names(len(instance.constants)), instance.constants, strict=True))
        if parameters:
            self._pin(parameters, scope)
        (values,) = self._everything(scope)
        if values is None:
            raise Refusal(next(self.sentence(rule, scope) for holds, rule in self._rules if not holds(scope)))
        return scope, values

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


@cache
def _constant_names(count: int) -> list[str]:
    return [f"${index}" for index in range(count)]


class _LaunchRecipe:
    """Lists a launch's `trees`, and makes the launch from their values."""

    def __init__(self, entry: dict[str, Any]) -> None:
        self.when = entry["when"]
        self.trees = trees = [*entry["grid"], *entry["block"], *entry["cluster"], entry["shared_bytes"]]
        self._names = _added(trees, entry["binary"], entry["symbol"])
        self._attributes = [(name, _added(trees, tree).start) for name, tree in entry["attributes"].items()]
        self._arguments = arguments = entry["arguments"]
        numbers = [each for each in arguments if "value" in each]
        self._numbers = _added(trees, *(each["value"] for each in numbers))
        self._types = [float if each["type"] == "f32" else int for each in numbers]
        self._addresses = [_address_maker(each, trees) for each in arguments if "value" not in each]
        # An i64 needs no check, since problems end at 2^48 elements.
        places = {
            kind: [place for place, each in enumerate(numbers, self._numbers.start) if each["type"] == kind]
            for kind in _RANGES
        }
        # With one place, a getter would give no tuple.
        self._narrow = [(operator.itemgetter(*each, each[0]), *_RANGES[kind]) for kind, each in places.items() if each]

    def is_made(self, values: list[Any], kind: str, shared_limit: int) -> bool:
        """For a launch whose condition holds: whether it has any blocks. Raises `Refusal` if a limit forbids it."""
        x, y, z, needed = int(values[0]), int(values[1]), int(values[2]), int(values[9])
        if not (x and y and z):
            return False
        for of_type, least, most in self._narrow:
            if min(narrow := of_type(values)) < least or max(narrow) > most:
                self._refuse_argument(values)
        if kind == "cpu":
            return True
        if kind == "hip" or x > _MOST_BLOCKS[0] or y > _MOST_BLOCKS[1] or z > _MOST_BLOCKS[2]:
            for axis, blocks, threads, most in zip("xyz", (x, y, z), values[3:6], _MOST_BLOCKS, strict=True):
                limit = min(most, _MOST_HIP_THREADS // int(threads)) if kind == "hip" else most
                if blocks > limit:
                    raise Refusal(f"its grid would have {blocks} blocks along {axis}; the device takes {limit}")
        if needed > shared_limit:
            raise Refusal(f"it needs {needed} bytes of shared memory; the device has {shared_limit}")
        return True

    def record(self, values: list[Any], slots: _Slots) -> Launch:
        sizes, (binary, symbol) = tuple(map(int, values[:10])), values[self._names]
        numbers = tuple(map(operator.call, self._types, values[self._numbers]))
        addresses = tuple([address(values, slots) for address in self._addresses])
        return Launch.of_compact(
            CompactArguments(self._signature, numbers, addresses),
            binary=binary or None,
            symbol=symbol,
            grid=sizes[:3],
            block=sizes[3:6],
            cluster=sizes[6:9],
            attributes={name: int(values[place]) for name, place in self._attributes},
            shared_bytes=sizes[9],
        )

    def _refuse_argument(self, values: list[Any]) -> None:
        for entry, value in zip(
            (each for each in self._arguments if "value" in each), values[self._numbers], strict=True
        ):
            if (bounds := _RANGES.get(entry["type"])) and not bounds[0] <= value <= bounds[1]:
                raise Refusal(f"its argument {entry['name']} would be {value}, which does not fit {entry['type']}")

    @cached_property
    def _signature(self) -> Signature:
        return Signature((each["name"], each["offset"], each["type"]) for each in self._arguments)


def _added(trees: list[Any], *more: Any) -> slice:
    trees += more
    return slice(len(trees) - len(more), len(trees))


def _address_maker(entry: dict[str, Any], trees: list[Any]) -> Callable[[list[Any], _Slots], Argument]:
    """Adds the trees of a pointer or a tensor map to `trees`. The result makes the argument from their values."""
    name, offset, kind = entry["name"], entry["offset"], entry["type"]
    place = _added(trees, entry["buffer"], entry["byte_offset"]).start
    tensor_map = _tensor_map_maker(entry, trees) if entry.get("inputs") or entry.get("axes") else None
    null_pointer = Argument(name, offset, kind)

    def address(values: list[Any], slots: _Slots) -> Argument:
        buffer, slot = slots.get(values[place], _NO_BUFFER)
        if not (buffer or tensor_map):
            return null_pointer
        content, byte_offset = tensor_map and tensor_map(values), int(values[place + 1]) if buffer else 0
        return tuple.__new__(Argument, (name, offset, kind, content, buffer, byte_offset, slot))

    return address


def _tensor_map_maker(entry: dict[str, Any], trees: list[Any]) -> Callable[[list[Any]], dict[str, Any]]:
    inputs, rank = entry.get("inputs", {}), len(entry["axes"]["dims"])
    numbers = _added(trees, *inputs.values())
    axes = [(key, _added(trees, *each)) for key, each in entry["axes"].items()]
    usual = {"mode": entry["mode"], "rank": rank, "element_strides": (1,) * rank}
    usual |= {"interleave": 0, "swizzle": 0, "l2_promotion": 0, "oob_fill": 0}

    def tensor_map(values: list[Any]) -> dict[str, Any]:
        content = usual.copy()
        content.update(zip(inputs, values[numbers], strict=True))
        for key, run in axes:
            content[key] = tuple(map(int, values[run]))
        return content

    return tensor_map
