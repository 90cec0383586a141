"""Enters a library into the tables: its targets, and for each kind its instances, its ranking and its records."""

import struct
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tilewright import ArgumentError, TilewrightWarning
from tilewright.epilogue import Node, parse_formula
from tilewright.epilogue.form import SHARED_FORMS
from tilewright.manifest import Instance, Manifest
from tilewright.manifest.reader import without_epilogue
from tilewright.select.catalog import Catalog, Hardware
from tilewright.select.ranking import Ranking
from tilewright.select.selector import Selector
from tilewright.select.sites import product_name
from tilewright.select.tuning import Record

from .operations import native_operations
from .programs import laid_out
from .recipes import NoCSide, Recipes
from .tables import LIMITS, NONE, Distinct, Span, Tables

_DEVICE_KINDS = ("cpu", "cuda", "hip")
_SIGNS = {"negate": "~", "compare": "?"}
_NO_PROGRAM = (0, *[Span(0, 0)] * 4)


def library_tables(manifest: Manifest, db: Path | None, *, binaries: bool = True) -> Tables:
    """Without `binaries`, the result chooses but cannot launch. Warns of what has no C side, and leaves it out."""
    tables = _Entry(manifest, db).tables
    if binaries:
        for instance in manifest.instances:
            manifest.read(instance.binary)  # raises for a library that was only generated
        for path in manifest.files:
            if path in tables.text.places:
                tables.embed(path, manifest.read(path))
    return tables


class _Entry:
    def __init__(self, manifest: Manifest, db: Path | None) -> None:
        self.tables = Tables()
        self._manifest, self._catalog = manifest, Catalog(manifest)
        self._selector = Selector(self._catalog, db)
        self._parameter_id = Distinct()
        self._recipes = {
            name: Recipes(self._catalog, native, self.tables, self._parameter_id)
            for name, native in native_operations().items()
        }
        kinds = self._kinds_with_a_c_side()
        instances = [each for each in manifest.instances if each.kind in kinds]
        self._place = {each.name: place for place, each in enumerate(instances)}
        self.tables.rows["targets"] = [self._target(name) for name in manifest.targets]
        self.tables.rows["instances"] = [self._instance(each, kinds[each.kind]) for each in instances]
        self.tables.rows["kinds"] = [self._kind(kind) for kind in kinds]

    def _kinds_with_a_c_side(self) -> dict[tuple[str, ...], int]:
        kept: dict[tuple[str, ...], int] = {}
        lacking: Counter[str] = Counter()
        for kind, instances in self._catalog.kinds.items():
            try:
                self._enter_recipes(instances)
                kept[kind] = len(kept)
            except NoCSide as lack:
                lacking[str(lack)] += len(instances)
        lacks = ", ".join(f"{what} ({count} instance{'s' * (count > 1)})" for what, count in lacking.items())
        if not kept:
            raise ArgumentError(
                f"{self._manifest.folder} has nothing to link{f': there is no C side for {lacks}' * bool(lacks)}"
            )
        if lacks:
            warnings.warn(f"there is no C side for {lacks}; they are left out", TilewrightWarning, stacklevel=1)
        return kept

    def _enter_recipes(self, instances: Sequence[Instance]) -> None:
        if (op := instances[0].op) not in self._recipes:
            raise NoCSide(op)
        for each in instances:
            self._recipes[op].recipe(each.recipe)

    def _target(self, name: str) -> tuple[Any, ...]:
        info, tables = self._manifest.targets[name], self.tables
        lists = info.devices or (name,), info.bases, map(product_name, info.aliases)
        head = tables.text(name), tables.text(info.pool or ""), _DEVICE_KINDS.index(info.kind)
        return *head, info.units, info.shared_limit, *map(tables.texts, lists)

    def _instance(self, instance: Instance, kind: int) -> tuple[Any, ...]:
        recipes, tables = self._recipes[instance.op], self.tables
        target = [*self._manifest.targets].index(instance.target)
        constants = tables.list(map(recipes.constant, instance.constants))
        names = tables.text(instance.name), tables.text(instance.kernel)
        return *names, target, kind, recipes.recipe(instance.recipe), constants

    def _kind(self, kind: tuple[str, ...]) -> tuple[Any, ...]:
        first, tables = self._catalog.kinds[kind][0], self.tables
        native, lacked = native_operations()[first.op], dict(self._catalog.fields_lacked[first.op])
        fields, optional = native.operation.optional_fields, []
        # Whether there is a weight is a part of the kind. Other features come and go with the problem.
        of_kind, varying = () if first.weight else ("weight",), [name for name in fields if name != "weight"]
        for name in (name for name in varying if name in native.field_places):
            sentence = f"it was built by a tilewright that could not serve {fields[name].feature}; build it again"
            refusal = tables.text(sentence) if name in lacked else NONE
            optional += [native.field_places[name], fields[name].usual, refusal]
        instances, costs, preferences = self._catalog.ranking(kind, (), of_kind)
        usual_costs = self._catalog.ranking(kind, (), (*of_kind, *varying))[1] if len(instances) > 1 else costs
        key = form_key(first), first.gating, first.op, first.direction, first.dtype, first.out_dtype, first.weight
        return (
            [*self._manifest.targets].index(first.target),
            tables.text("|".join(each or "" for each in key)),
            tables.list(self._place[each.name] for each in instances),
            tables.list(optional),
            self._tuning_tables(kind),
            *(self._program(first.op, each) for each in (costs, usual_costs, preferences.values)),
        )

    def _program(self, op: str, ranking: Ranking | None) -> tuple[Any, ...]:
        if ranking is None:
            return _NO_PROGRAM
        program, recipes, tables = ranking.program(), self._recipes[op], self.tables
        size, steps, results = laid_out(program)
        fields = tables.list(map(recipes.field, program.fields))
        return size, fields, tables.reals(program.known), tables.list(steps), tables.list(results)

    def _tuning_tables(self, kind: tuple[str, ...]) -> Span:
        rows = self.tables.rows
        first = len(rows["tables"])
        for is_tuned, device, records in self._records_by_table(kind):
            if records:
                span = Span(len(rows["records"]), len(records))
                rows["records"] += map(self._record, records)
                rows["tables"].append((is_tuned, NONE if device is None else self.tables.text(device), span))
        return Span(first, len(rows["tables"]) - first)

    def _records_by_table(self, kind: tuple[str, ...]) -> Iterator[tuple[bool, str | None, list[Record]]]:
        anywhere = self._selector.tables(Hardware(kind[0], None, 0, 0), kind)
        yield True, None, anywhere["tuned"].records
        for device in self._selector.tuned_devices() if anywhere["tuned"].records else ():
            yield True, device, self._selector.tables(Hardware(kind[0], device, 0, 0), kind)["tuned"].records
        yield False, None, anywhere["shipped"].records

    def _record(self, record: Record) -> tuple[Any, ...]:
        own = record.instance if record.problem.epilogue else without_epilogue(record.instance)
        # No recipe takes so many, so Python too would fall back on the defaults.
        pinned = record.parameters if len(record.parameters) <= LIMITS["MOST_PARAMETERS"] else {}
        pairs = (each for name, value in pinned.items() for each in (self._parameter_id(name), value % 2**32))
        instances = self._place[record.instance], self._place.get(own, NONE)
        return self.tables.text(str(record.problem)), *instances, self.tables.list(pairs)


def form_key(instance: Instance) -> str:
    """An instance's form as the runtime writes it, with numbers as their bits. A shared form keeps its text."""
    if not instance.epilogue or instance.epilogue in map(str, SHARED_FORMS.values()):
        return instance.epilogue or ""
    names = [f"x{index}" for index in range(len(instance.operands))]
    return _prefix_notation(parse_formula(instance.epilogue, names).tree)


def _prefix_notation(node: Node) -> str:
    if node.operator == "number":
        return f"#{struct.pack('>d', node.value).hex()}"
    if node.operator == "name":
        return str(node.value)
    signs = ("", *node.value) if node.operator == "compare" else [""] * len(node.arguments)
    arguments = (sign + _prefix_notation(each) for sign, each in zip(signs, node.arguments, strict=True))
    return f"{_SIGNS.get(node.operator, node.operator)}({','.join(arguments)})"
