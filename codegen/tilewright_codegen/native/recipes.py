"""Enters a manifest's recipes into the tables, with their trees as one graph of nodes."""

import re
from typing import Any

from tilewright.manifest.launches import FORMATS
from tilewright.select.catalog import Catalog

from .operations import NativeOperation
from .tables import LIMITS, Distinct, Tables

_ARGUMENT_BYTES = {"i32": 4, "u32": 4, "i64": 8, "f32": 4, "pointer": 8, "tensor_map": 128}
#: The members of the runtime's `TensorMap`, after its mode and its rank.
_MAP_INPUTS = (
    *("data_type", "interleave", "swizzle", "l2_promotion", "oob_fill", "channels_per_pixel", "pixels_per_column"),
)
_MAP_AXES = ("dims", "strides", "box", "element_strides", "lower_corner", "upper_corner")
_MOST_MAP_AXES = 5
_PLACEHOLDER = re.compile(r"\{(\w+)[^{}]*\}")


class NoCSide(Exception):
    """The message names what the C runtime lacks."""


class Recipes:
    """Those of one operation. `parameter_id` numbers launch parameters across the library."""

    def __init__(self, catalog: Catalog, native: NativeOperation, tables: Tables, parameter_id: Distinct) -> None:
        self._catalog, self._native, self._tables, self._parameter_id = catalog, native, tables, parameter_id
        later = catalog.manifest.operations.get(native.name, {}).get("optional_fields", {})
        #: The fields that C does not work out, with the values that they always have there.
        self.fixed = {name: usual for name, usual in later.items() if name not in native.field_places}
        self.fixed |= native.fixed_fields
        self._named: dict[str, int] = {}
        self._entered: dict[int, int] = {}

    def constant(self, value: str | float) -> int:
        return self._node(["text", value] if isinstance(value, str) else value)

    def field(self, name: str) -> int:
        return self._node(name)

    def recipe(self, number: int) -> int:
        """Raises `NoCSide`."""
        if number not in self._entered:
            entry, tables = self._catalog.recipes[number].entry, self._tables
            _check_limit("MOST_PARAMETERS", len(entry["parameters"]), "launch parameters")
            _check_limit("MOST_LAUNCHES", len(entry["launches"]), "launches")
            self._entered[number] = tables.row(
                "recipes",
                tables.list(map(self._parameter, entry["parameters"])),
                tables.list(map(self._rule, entry["rules"])),
                tables.list(map(self._launch, entry["launches"])),
                self._node(entry["cost"]),
                self._node(entry["workspace_bytes"]),
                "preference" in entry,
                number,
            )
        return self._entered[number]

    def _node(self, tree: Any) -> int:
        node = self._tables.node
        if isinstance(tree, str):
            if tree not in self._named:
                self._named[tree] = self._name(tree)
            return self._named[tree]
        if isinstance(tree, list):
            if tree[0] == "text":
                return node("text", self._tables.text(tree[1]))
            return node(tree[0], *map(self._node, tree[1:]))
        if isinstance(tree, float):
            return node("real", self._tables.reals([tree]).first)
        if not -(2**63) <= tree < 2**63:
            return self._node(["add", ["mul", tree >> 32, 2**32], tree % 2**32])
        return node("integer", tree % 2**32, (tree >> 32) % 2**32)

    def _name(self, name: str) -> int:
        if name[0] == "@":
            return self._node(self._catalog.compiler.shared(name))
        if name[0] == "$":
            return self._tables.node("constant", int(name[1:]))
        if name[0] == "%":
            return self._tables.node("parameter", self._parameter_id(name[1:]))
        if name in self.fixed:
            return self._node(self.fixed[name])
        if name not in self._native.field_places:
            raise NoCSide(f"the field {name} of {self._native.name}")
        is_real = name in self._native.operation.problem.scalars or name.endswith("_value")
        return self._tables.node("real_field" if is_real else "field", self._native.field_places[name])

    def _parameter(self, entry: dict[str, Any]) -> int:
        name, default = entry["name"], self._node(entry["default"])
        return self._tables.row(
            "parameters", self._parameter_id(name), self._tables.text(name), default, min(entry["choices"])
        )

    def _rule(self, entry: dict[str, Any]) -> int:
        tables, sentence = self._tables, entry["sentence"].replace("\1", "")
        values = tables.list(self._node(entry["values"][name]) for name in _PLACEHOLDER.findall(sentence))
        return tables.row("rules", self._node(entry["holds"]), tables.text(_PLACEHOLDER.sub("\1", sentence)), values)

    def _launch(self, entry: dict[str, Any]) -> int:
        arguments = entry["arguments"]
        if unknown := ({*entry["attributes"]} - {"dependent_launch"}) | (
            {each["type"] for each in arguments} - {*FORMATS}
        ):
            raise NoCSide(f"a launch with {', '.join(sorted(unknown))}")
        size = max((each["offset"] + _ARGUMENT_BYTES[each["type"]] for each in arguments), default=0)
        _check_limit("MOST_ARGUMENTS", len(arguments), "arguments")
        _check_limit("MOST_ARGUMENT_BYTES", size, "bytes of arguments")
        return self._tables.row(
            "launches",
            *(self._node(entry[key]) for key in ("binary", "symbol", "when")),
            *(tuple(map(self._node, entry[key])) for key in ("grid", "block", "cluster")),
            self._node(entry["shared_bytes"]),
            self._node(entry["attributes"].get("dependent_launch", 0)),
            self._tables.list(map(self._argument, arguments)),
            size,
        )

    def _argument(self, entry: dict[str, Any]) -> int:
        tables = self._tables
        return tables.row(
            "arguments",
            tables.text(entry["name"]),
            [*_ARGUMENT_BYTES].index(entry["type"]),
            entry["offset"],
            self._node(entry["value"] if "value" in entry else entry["byte_offset"]),
            self._node(entry.get("buffer", 0)),
            tables.list(map(self._node, _map_inputs(entry) if entry["type"] == "tensor_map" else ())),
        )


def _map_inputs(entry: dict[str, Any]) -> list[Any]:
    rank = len(entry["axes"]["dims"])
    axes = {"element_strides": [1] * rank, **entry["axes"]}
    padded = ((*axes.get(name, ()), *[0] * _MOST_MAP_AXES)[:_MOST_MAP_AXES] for name in _MAP_AXES)
    inputs = (entry["inputs"].get(name, 0) for name in _MAP_INPUTS)
    return [int(entry["mode"] == "im2col"), rank, *inputs, *(tree for trees in padded for tree in trees)]


def _check_limit(limit: str, count: int, what: str) -> None:
    if count > LIMITS[limit]:
        raise NoCSide(f"a recipe with more than {LIMITS[limit]} {what}")
