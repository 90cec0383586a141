"""Turns spec files into checked `Spec` records. A faulty value is reported and left out, so that reading goes on."""

import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from tilewright.dtypes import IEEE, PRECISIONS, type_pair
from tilewright.epilogue import GATINGS, Form, parse_formula
from tilewright.errors import Error
from tilewright.ops import OPERATIONS, Operation
from tilewright.weights import code_name

from ..contract import TileValue
from ..kernels import family_names
from ..ops import lowering_of
from ..targets import GROUPS
from .defaults import with_defaults
from .document import Fields, Items, read_documents
from .errors import Mistake, SourceLine, SpecError, add_mistakes, suggest
from .schema import QUOTE_THE_FORMULA, is_cut_at_a_comma, violations
from .target_names import canonical_entry, included_names

MAX_INSTANCES = 100_000
# What `all` and each group count as towards that limit. It is fixed, so that no new target puts a spec past it.
_TARGETS_IN_ALL, _TARGETS_IN_A_GROUP = 11, 5

SpecPaths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]] | None
Value = TypeVar("Value")


@dataclass(frozen=True)
class Row:
    """One entry under `tiles`: the values that each of its keys sweeps."""

    place: SourceLine
    sweeps: Mapping[str, tuple[TileValue, ...]]
    repacks: tuple[bool, ...]


@dataclass(frozen=True)
class Spec:
    op: str
    family: str
    targets: tuple[str, ...]  # may hold groups, `cpu`, `native`, `all`, and `not` before any name
    dtypes: tuple[tuple[str, str], ...]
    layouts: tuple[str, ...]
    specializations: tuple[str, ...]
    directions: tuple[str, ...]
    rows: tuple[Row, ...]
    forms: tuple[Form | None, ...] = (None,)
    weights: tuple[str, ...] = ("",)
    precisions: tuple[str, ...] = (IEEE,)


def shipped_folder() -> Path:
    """`instance_specs`: inside the package once it is installed, and at the top of a checkout."""
    package = Path(__file__).resolve().parents[1]
    installed = package / "instance_specs"
    return installed if installed.is_dir() else package.parents[1] / "instance_specs"


def spec_paths(specs: SpecPaths) -> list[Path]:
    return [Path(spec) for spec in ([specs] if isinstance(specs, str | os.PathLike) else specs or ())]


def read_specs(paths: Sequence[Path], mistakes: list[Mistake]) -> list[Spec]:
    """The specs in these files and folders; with none, the shipped specs."""
    documents = []
    for path in paths or [shipped_folder()]:
        files = sorted({*path.rglob("[!.]*.yaml"), *path.rglob("[!.]*.yml")}) if path.is_dir() else [path]
        if not files:
            mistakes.append(Mistake(SourceLine(str(path), 1), "this folder holds no .yaml file."))
        for file in files:
            try:
                documents += _mappings(file, mistakes)
            except SpecError as error:
                add_mistakes(mistakes, error.mistakes)
    _refuse_runaway_sweep(documents, mistakes)
    specs = [_SpecReader(document, mistakes).spec() for document in documents]
    return [spec for spec in specs if spec]


def _mappings(file: Path, mistakes: list[Mistake]) -> list[Fields]:
    documents = read_documents(file, mistakes)
    if not documents or not all(isinstance(document, Fields) for document in documents):
        raise SpecError(
            [Mistake(SourceLine(str(file), 1), "a spec is a mapping with version, op, kernel, dtypes and tiles.")]
        )
    for document in documents:
        _lower_names(document)
    return list(with_defaults(documents, mistakes))


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _refuse_runaway_sweep(documents: Iterable[Fields], mistakes: list[Mistake]) -> None:
    """Counts from the lengths of lists alone, before the slower checks of their values."""
    total = 0
    for document in documents:
        targets = _as_list(document.get("targets"))
        axes = (
            _as_list(document.get(key))
            for key in ("dtypes", "layouts", "specializations", "directions", "epilogues", "weights", "precision")
        )
        named = sum(_TARGETS_IN_A_GROUP if name in GROUPS else 1 for name in targets)
        repeats = (_TARGETS_IN_ALL if "all" in targets else named) * math.prod(map(len, axes))
        for row in _as_list(document.get("tiles")):
            if isinstance(row, Fields):
                total += repeats * math.prod(len(_as_list(values)) for values in row.values())
                if total > MAX_INSTANCES:
                    count = f"{total:,}" if total < 10**18 else "more than 10^18"
                    message = f"this row brings the sweeps to {count} instances; the limit is {MAX_INSTANCES:,}."
                    raise SpecError([*mistakes, Mistake(row.place, message)])


class _SpecReader:
    def __init__(self, document: Fields, mistakes: list[Mistake]) -> None:
        self._document, self._mistakes = document, mistakes
        self._faulty: set[tuple[str | int, ...]] = set()
        for path, mistake in violations(document):
            add_mistakes(mistakes, [mistake])
            self._faulty.add(path[:2])

    def spec(self) -> Spec | None:
        targets = self._axis("targets", canonical_entry, "native")
        if targets and not included_names(targets):
            message = f"targets only takes some out. Say from what, as in [all, {targets[0]}]."
            add_mistakes(self._mistakes, [Mistake(self._document.places["targets"], message)])
        dtypes = self._axis("dtypes", _dtype_pair)
        op, family = self._document.get("op"), self._document.get("kernel")
        if not isinstance(op, str) or op not in OPERATIONS:
            return None
        operation, sizes = OPERATIONS[op], lowering_of(op).specializations
        layouts = self._axis("layouts", partial(_layout, operation), operation.layouts[0])
        specializations = self._axis("specializations", _one_of(f"{op} specialization", sizes), sizes[0])
        directions = self._axis("directions", _one_of(f"{op} direction", operation.directions), operation.directions[0])
        forms = self._axis("epilogues", _form, operation.usual_formula)
        weights = self._axis("weights", lambda name: "" if name == "none" else code_name(name), "none")
        precisions = self._axis("precision", _one_of("precision", PRECISIONS), IEEE)
        axes = targets, dtypes, layouts, specializations, directions
        if family not in family_names() or not all((*axes, forms, weights, precisions)):
            return None
        return Spec(op, family, *axes, self._rows(), forms, weights, precisions)

    def _entries(self, key: str) -> list[tuple[SourceLine, Any]]:
        """The values under a key that the schema has accepted."""
        if key not in self._document or (key,) in self._faulty:
            return []
        values = self._document[key]
        if isinstance(values, Items):
            return [(values.places[at], value) for at, value in enumerate(values) if (key, at) not in self._faulty]
        return [] if any(path[:1] == (key,) for path in self._faulty) else [(self._document.places[key], values)]

    def _axis(self, key: str, convert: Callable[[Any], Value], default: str | None = None) -> tuple[Value, ...]:
        if key not in self._document and default:
            return (convert(default),)
        values = []
        for place, value in self._entries(key):
            try:
                values.append(convert(value))
            except Error as error:
                add_mistakes(self._mistakes, [Mistake(place, str(error))])
        return tuple(dict.fromkeys(values))

    def _rows(self) -> tuple[Row, ...]:
        rows = []
        for place, row in self._entries("tiles"):
            sweeps = {key: tuple(dict.fromkeys(_as_list(values))) for key, values in row.items()}
            repacks = sweeps.pop("repack", (self._document.get("repack") is True,))
            rows.append(Row(place, sweeps, repacks))
        return tuple(rows)


def _lower_names(value: Any, holds_formulas: bool = False) -> None:
    """Every text in a spec but a formula is a name, and names have no letter case."""
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        is_formula = key in ("epilogues", "formula") or (holds_formulas and isinstance(key, int))
        if isinstance(value[key], str) and not is_formula:
            value[key] = value[key].strip().lower()
        elif isinstance(value[key], dict | list):
            _lower_names(value[key], is_formula)


def _layout(operation: Operation, name: str) -> str:
    try:
        return operation.layout_name(name)
    except Error:
        return _one_of(f"{operation.title} layout", operation.layouts)(name)


def _form(entry: str | Mapping[str, Any]) -> Form | None:
    given: Mapping[str, Any] = {"formula": entry} if isinstance(entry, str) else entry
    kinds = given.get("operands", {})
    if isinstance(entry, str) and is_cut_at_a_comma(entry):
        raise Error(f"the formula {entry[:60]!r} closes a parenthesis that it did not open. {QUOTE_THE_FORMULA}")
    formula = parse_formula(given["formula"], kinds)
    if not formula.is_gated and given.get("gating", GATINGS[0]) != GATINGS[0]:
        raise Error("gating needs a formula that uses gate and up.")
    return None if formula.text == "acc" else Form.of(formula, kinds, given.get("gating", GATINGS[0]))


def _dtype_pair(value: str | Mapping[str, str]) -> tuple[str, str]:
    return type_pair(value) if isinstance(value, str) else type_pair(value["in"], value.get("out"))


def _one_of(kind: str, choices: Sequence[str]) -> Callable[[str], str]:
    def convert(name: str) -> str:
        if name not in choices:
            raise Error(f"{name[:60]!r} is no {kind}. {suggest(name, choices)}")
        return name

    return convert
