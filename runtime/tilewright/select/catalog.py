"""A library's instances, indexed so that the cost model ranks thousands of them in one pass."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import numpy as np

from ..caching import cached_property, without_collection
from ..manifest import Instance, Manifest
from ..manifest.expressions import Compiler, Scope
from ..manifest.launches import Solution
from ..manifest.recipes import SIGNS_OF_DAMAGE, Recipe, Refusal
from ..ops import OPERATIONS
from ..ops.operation import OptionalField
from ..problems import Problem
from .preferences import Preferences
from .ranking import Ranking

_NO_PARAMETERS: Mapping[str, int] = {}


class Hardware(NamedTuple):
    """Where a problem is to run: a target, and what is known of the device. `device` is None where there is none."""

    target: str
    device: str | None
    units: int
    shared_limit: int


@dataclass(frozen=True)
class Query:
    """A problem on some hardware, with the caller's demands."""

    problem: Problem
    hardware: Hardware
    deterministic: bool = True
    batch_invariant: bool = False

    @cached_property
    def fields(self) -> Scope:
        """For programs that read a choice's query. Selection itself reads `scope`."""
        return self.problem.fields()

    @cached_property
    def scope(self) -> Scope:
        scope = self.problem.fields()
        scope["deterministic"], scope["batch_invariant"] = int(self.deterministic), int(self.batch_invariant)
        scope["units"], scope["shared_limit"] = self.hardware.units, self.hardware.shared_limit
        return scope

    @cached_property
    def kind(self) -> tuple[str, ...]:
        """What an instance must have in common with the query before its rules are read."""
        return self.hardware.target, *self.problem.kind


class Estimates(NamedTuple):
    instances: list[Instance]
    costs: "np.ndarray[Any, Any]"
    #: What orders them: the cost, but for an instance that yields to a preferred one, a little more than that one's.
    ranks: "np.ndarray[Any, Any]"

    def holds_back(self, instance: Instance) -> bool:
        """Whether a preference ranks it after slower instances."""
        return any(self.instances[index] is instance for index in np.flatnonzero(self.ranks > self.costs))


def is_disabled(instance: Instance, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(instance.name, pattern) or fnmatchcase(instance.kernel, pattern) for pattern in patterns)


class Catalog:
    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest
        self.compiler = Compiler(manifest.entries["shared"])
        self.recipes = [Recipe(number, manifest, self.compiler) for number in range(len(manifest.entries["recipes"]))]
        self._rankings: dict[tuple[Any, ...], tuple[list[Instance], Ranking, Preferences]] = {}

    @cached_property
    def kinds(self) -> dict[tuple[str, ...], list[Instance]]:
        found = defaultdict(list)
        for instance in self.manifest.instances:
            found[instance.kind].append(instance)
        return dict(found)

    def solve(self, instance: Instance, query: Query, parameters: Mapping[str, int] = _NO_PARAMETERS) -> Solution:
        """The instance's launches, in exact arithmetic. Raises `Refusal`."""
        if instance.kind != query.kind:
            raise Refusal(f"it is for {describe_kind(instance.kind)}, not for {describe_kind(query.kind)}")
        try:
            for name, field in self.fields_lacked[instance.op]:
                if query.scope[name] != field.usual:
                    raise Refusal(f"it was built by a tilewright that could not serve {field.feature}; build it again")
            kind = self.manifest.targets[instance.target].kind
            return self.recipes[instance.recipe].solve(instance, self._scope(query), parameters, query.problem, kind)
        except SIGNS_OF_DAMAGE as error:
            raise self.manifest.damaged(error) from None

    def estimates(self, query: Query, disabled: tuple[str, ...] = ()) -> Estimates:
        """The model's cost of each instance of the query's kind, with inf where its rules seem to refuse."""
        try:
            optional, scope = OPERATIONS[query.problem.op].optional_fields, self._scope(query)
            usual = tuple([name for name, field in optional.items() if scope[name] == field.usual])
            known = self._rankings.get((query.kind, disabled, usual))
            instances, ranking, preferences = known or self.ranking(query.kind, disabled, usual)
            costs = ranking(scope)
            return Estimates(instances, costs, preferences.ranks(costs, scope))
        except SIGNS_OF_DAMAGE as error:
            raise self.manifest.damaged(error) from None

    def ranked(
        self, query: Query, disabled: tuple[str, ...] = (), estimates: Estimates | None = None
    ) -> Iterator[tuple[Instance, Solution]]:
        """The instances that accept the query, the cheapest first by the model."""
        instances, _, ranks = estimates or self.estimates(query, disabled)
        # The arrays only order the instances. Exact arithmetic has the last word, even on those that they refused.
        for index in _ascending(ranks):
            try:
                yield instances[index], self.solve(instances[index], query)
            except Refusal:
                continue

    @cached_property
    def fields_lacked(self) -> dict[str, list[tuple[str, OptionalField]]]:
        """For each operation, the optional fields that the library's kernels know nothing of, and would need to."""
        return {
            op: [
                (name, field)
                for name, field in operation.optional_fields.items()
                if name not in self._optional_fields(op) and not field.is_permission
            ]
            for op, operation in OPERATIONS.items()
        }

    @cached_property
    def _later_fields(self) -> dict[str, Scope]:
        """For each operation, the usual values of the fields that only a later runtime works out."""
        return {
            op: {
                name: usual
                for name, usual in self._optional_fields(op).items()
                if name not in operation.optional_fields
            }
            for op, operation in OPERATIONS.items()
        }

    def _optional_fields(self, op: str) -> Scope:
        return dict(self.manifest.operations.get(op, {}).get("optional_fields", {}))

    def _scope(self, query: Query) -> Scope:
        later = self._later_fields[query.problem.op]
        return later | query.scope if later else query.scope

    def ranking(
        self, kind: tuple[str, ...], disabled: tuple[str, ...], usual: tuple[str, ...]
    ) -> tuple[list[Instance], Ranking, Preferences]:
        """For problems in which these optional fields have their usual values. They then pay nothing for them."""
        runs = defaultdict(list)
        settled: dict[str, int] = {}
        for name in usual:
            field = OPERATIONS[kind[1]].optional_fields[name]
            settled |= {name: field.usual, **dict.fromkeys(field.zeros, 0)}
        for instance in self.kinds.get(kind, ()):
            if not is_disabled(instance, disabled):
                runs[instance.recipe].append(instance)
        with without_collection():
            entries = [(self.recipes[number].entry, each) for number, each in runs.items()]
            ranking, preferences = Ranking(entries, self.compiler, settled), Preferences(entries, self.compiler)
        instances = [instance for members in runs.values() for instance in members]
        self._rankings[kind, disabled, usual] = instances, ranking, preferences
        return self._rankings[kind, disabled, usual]


def _ascending(costs: "np.ndarray[Any, Any]") -> Iterator[int]:
    """Indexes by cost. The first nearly always serves, so the sort waits until a second is wanted."""
    if len(costs):
        yield int(costs.argmin())
        yield from costs.argsort(kind="stable")[1:].tolist()


def describe_kind(kind: tuple[str, ...]) -> str:
    target, op, direction, dtype, out_dtype, form, gating, weight = kind
    operation = f"{op} {direction}" if len(OPERATIONS[op].directions) > 1 else op
    epilogue = f" with the epilogue {form}" * bool(form) + f" in {gating}" * bool(gating)
    return f"{operation} of {dtype}{f' by {weight} weights' * bool(weight)} to {out_dtype}{epilogue} on {target}"
