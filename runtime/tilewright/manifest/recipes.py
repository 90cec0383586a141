"""Evaluates a manifest's recipes: whether an instance accepts a problem, what it would cost, and its launches."""

import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from ..caching import cached_property
from ..ops.buffers import OPERAND_PREFIX
from ..problems import Problem
from .expressions import Closure, Compiler, Scope
from .launches import Argument, Launch, Solution
from .reader import Instance, Manifest

#: What running the trees of a damaged manifest raises.
SIGNS_OF_DAMAGE = (KeyError, IndexError, TypeError, ValueError, AttributeError, RecursionError)

#: For each buffer as recipes name it, its name in the problem and its place among a call's addresses.
_Slots = dict[str, tuple[str, int | None]]
_ArgumentMaker = Callable[[Scope, _Slots], Argument]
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
            value = scope[f"%{name}"] = int(parameters[name] if name in parameters else default(scope))
            if value < least and value != default(scope):
                raise Refusal(f"its launch parameter {name} is at least {least}, not {value}")
        for holds, rule in self._rules:
            if not holds(scope):
                raise Refusal(self.sentence(rule, scope))
        return scope

    def sentence(self, rule: dict[str, Any], scope: Scope) -> str:
        return re.sub(
            r"\{(\w+)[^{}]*\}", lambda name: str(self._exact(rule["values"][name[1]])(scope)), rule["sentence"]
        )

    def solution(self, scope: Scope, problem: Problem, kind: str) -> Solution:
        """Raises `Refusal` where an argument would not fit its type, or a launch the device."""
        workspace_bytes, cost, launches = self._solving
        made = [launch for launch in launches if launch.is_made(scope, kind)]

        def estimate() -> float:
            try:
                return float(cost(scope))
            except SIGNS_OF_DAMAGE as error:
                raise self._manifest.damaged(error) from None

        def records() -> tuple[int, tuple[Launch, ...]]:
            try:
                slots = _slots(problem, size := int(workspace_bytes(scope)))
                return size, tuple(launch.record(scope, slots) for launch in made)
            except SIGNS_OF_DAMAGE as error:
                raise self._manifest.damaged(error) from None

        parameters = {name: scope[f"%{name}"] for name in self._parameters}
        return Solution(parameters, estimate, records)

    @cached_property
    def _parameters(self) -> dict[str, tuple[Closure, int]]:
        """The default and the least value of each."""
        return {each["name"]: (self._exact(each["default"]), min(each["choices"])) for each in self.entry["parameters"]}

    @cached_property
    def _rules(self) -> list[tuple[Closure, dict[str, Any]]]:
        return [(self._exact(rule["holds"]), rule) for rule in self.entry["rules"]]

    @cached_property
    def _solving(self) -> tuple[Closure, Closure, list["_LaunchRecipe"]]:
        launches = [_LaunchRecipe(launch, self._exact) for launch in self.entry["launches"]]
        return self._exact(self.entry["workspace_bytes"]), self._exact(self.entry["cost"]), launches


@cache
def _constant_names(count: int) -> list[str]:
    return [f"${index}" for index in range(count)]


class _LaunchRecipe:
    def __init__(self, entry: dict[str, Any], compiler: Compiler) -> None:
        self._entry = entry
        self._compiler = compiler
        self._when, self._shared_bytes = compiler(entry["when"]), compiler(entry["shared_bytes"])
        self._grid, self._block = self._sizes(entry["grid"]), self._sizes(entry["block"])
        # An i64 needs no check, since problems end at 2^48 elements.
        narrow = [each for each in entry["arguments"] if each["type"] in _RANGES]
        self._narrow = [(compiler(each["value"]), *_RANGES[each["type"]], each) for each in narrow]

    def is_made(self, scope: Scope, kind: str) -> bool:
        """Whether the problem calls for this launch. Raises `Refusal` if it does and a limit forbids it."""
        grid = self._grid(scope) if self._when(scope) else (0,)
        if 0 in grid:
            return False
        for value, least, most, entry in self._narrow:
            if not least <= value(scope) <= most:
                raise Refusal(
                    f"its argument {entry['name']} would be {value(scope)}, which does not fit {entry['type']}"
                )
        if kind == "cpu":
            return True
        for axis, blocks, threads, most in zip("xyz", grid, self._block(scope), _MOST_BLOCKS, strict=True):
            limit = min(most, _MOST_HIP_THREADS // threads) if kind == "hip" else most
            if blocks > limit:
                raise Refusal(f"its grid would have {blocks} blocks along {axis}; the device takes {limit}")
        needed, limit = self._shared_bytes(scope), scope["shared_limit"]
        if needed > limit:
            raise Refusal(f"it needs {needed} bytes of shared memory; the device has {limit}")
        return True

    def record(self, scope: Scope, slots: _Slots) -> Launch:
        binary, symbol, cluster, attributes, arguments = self._rest
        return Launch(
            binary(scope) or None,
            symbol(scope),
            self._grid(scope),
            self._block(scope),
            cluster(scope),
            {name: int(value(scope)) for name, value in attributes.items()},
            int(self._shared_bytes(scope)),
            tuple([argument(scope, slots) for argument in arguments]),
        )

    @cached_property
    def _rest(self) -> tuple[Closure, Closure, Closure, dict[str, Closure], list[_ArgumentMaker]]:
        entry, compiler = self._entry, self._compiler
        attributes = {name: compiler(tree) for name, tree in entry["attributes"].items()}
        arguments = [self._argument(each) for each in entry["arguments"]]
        return (
            compiler(entry["binary"]),
            compiler(entry["symbol"]),
            self._sizes(entry["cluster"]),
            attributes,
            arguments,
        )

    def _argument(self, entry: dict[str, Any]) -> _ArgumentMaker:
        name, offset, kind = entry["name"], entry["offset"], entry["type"]
        if "value" in entry:
            value, number = self._compiler(entry["value"]), float if kind == "f32" else int
            return lambda scope, _: Argument(name, offset, kind, number(value(scope)))
        buffer, byte_offset = self._compiler(entry["buffer"]), self._compiler(entry["byte_offset"])
        inputs = {key: self._compiler(tree) for key, tree in entry.get("inputs", {}).items()}
        inputs |= {key: self._sizes(trees) for key, trees in entry.get("axes", {}).items()}

        def address(scope: Scope, slots: _Slots) -> Argument:
            content = _tensor_map(entry["mode"], {key: each(scope) for key, each in inputs.items()}) if inputs else None
            named, slot = slots.get(buffer(scope), (None, None))
            return Argument(name, offset, kind, content, named, int(byte_offset(scope)) if named else 0, slot)

        return address

    def _sizes(self, trees: list[Any]) -> Callable[[Scope], tuple[int, ...]]:
        closures = [self._compiler(tree) for tree in trees]
        return lambda scope: tuple([int(closure(scope)) for closure in closures])


def _tensor_map(mode: str, inputs: dict[str, Any]) -> dict[str, Any]:
    rank = len(inputs["dims"])
    defaults = {"element_strides": (1,) * rank, "interleave": 0, "swizzle": 0, "l2_promotion": 0, "oob_fill": 0}
    return {"mode": mode, "rank": rank, **defaults, **inputs}
