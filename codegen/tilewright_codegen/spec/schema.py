"""The JSON Schema of a spec, and its violations as mistakes with a line and a remedy."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from tilewright.caching import remember
from tilewright.dtypes import OUTPUTS, PRECISIONS
from tilewright.epilogue import GATINGS, OPERAND_KINDS
from tilewright.ops import OPERATIONS
from tilewright.weights import CODES

from ..kernels import family_names, find_family
from ..ops import lowering_of
from ..targets import CHOICES, GROUPS, all_targets
from .document import Fields
from .errors import Mistake, suggest

if TYPE_CHECKING:
    from jsonschema import ValidationError
    from jsonschema.protocols import Validator

VERSION = 1
_REQUIRED = ("version", "op", "kernel", "dtypes", "tiles")
QUOTE_THE_FORMULA = "Between brackets or braces, a formula with a comma stands in quotes."
_NO_DEFAULT = ("name", "tiles")
_REPACK = {"type": "boolean", "description": "Copy the operands that the kernel cannot use in place."}
_EPILOGUE = {
    "type": ["string", "object"],
    "description": "Formulas to compile in place of the activation. Default: acc, or for experts SwiGLU.",
    "properties": {
        "formula": {"type": "string"},
        "operands": {"type": "object", "additionalProperties": {"enum": list(OPERAND_KINDS)}},
        "gating": {"enum": list(GATINGS)},
    },
    "required": ["formula"],
    "additionalProperties": False,
}
_TYPE_NAMES = {
    "array": "a list",
    "boolean": "true or false",
    "integer": "a whole number",
    "object": "a mapping of keys to values",
    "string": "a name",
}


def spec_schema(families: Iterable[str] | None = None) -> dict[str, Any]:
    """The schema of one YAML document, with the tile keys of these families, or of all.

    A schema cannot see the defaults that stand before a spec, so of the required keys it asks only for `tiles`.
    """
    keys = _spec_keys()
    defaults = {
        "type": "object",
        "description": "Values for the specs that follow in this file. It stands in a document of its own.",
        "properties": {key: rule for key, rule in keys.items() if key not in _NO_DEFAULT},
        "additionalProperties": False,
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "tilewright spec",
        "type": "object",
        "properties": {**keys, "defaults": defaults},
        "additionalProperties": False,
        "if": {"required": ["defaults"]},
        "else": {"required": ["tiles"]},
        "allOf": [_family_schema(name) for name in (family_names() if families is None else families)],
    }


def _spec_keys() -> dict[str, Any]:
    """Names that have several spellings are open."""
    dtype = {
        "type": ["string", "object"],
        "description": "An input type, with its usual output type, or both as {in: i8, out: i8}.",
        "examples": list(OUTPUTS),
        "properties": {"in": {"type": "string"}, "out": {"type": "string"}},
        "required": ["in"],
        "additionalProperties": False,
    }
    targets = [*CHOICES, *GROUPS, *(target.name for target in all_targets())]
    specializations = dict.fromkeys(name for op in OPERATIONS for name in lowering_of(op).specializations)
    layouts = dict.fromkeys(name for each in OPERATIONS.values() for name in each.layouts)
    directions = dict.fromkeys(name for each in OPERATIONS.values() for name in each.directions)
    return {
        "version": {"const": VERSION, "description": "The version of this format."},
        "name": {"description": "A label for people."},
        "op": {"enum": list(OPERATIONS), "description": "The operation."},
        "kernel": {"enum": list(family_names()), "description": "The kernel family."},
        "targets": _sweep(_name("Machines or groups; `not NAME` takes some out. Default: native.", targets)),
        "dtypes": _sweep(dtype),
        "precision": _sweep(_name("With tf32, f32 inputs are rounded to that. Default: ieee.", PRECISIONS)),
        "layouts": _sweep(_name("Default: rrr; nchw for conv, and cc for experts.", layouts)),
        "specializations": _sweep(
            _name("The sizes that an instance takes. Default: default, if there is a choice.", specializations)
        ),
        "directions": _sweep(_name("Of a convolution, or the form of a grouped GEMM. Default: the first.", directions)),
        "epilogues": _sweep(_EPILOGUE),
        "weights": _sweep(_name("Types of codes, for a B that is quantised. Default: none.", ["none", *CODES])),
        "repack": _REPACK,
        "tiles": {"type": "array", "minItems": 1, "items": {"type": "object"}, "description": "Rows of tile keys."},
    }


def _name(description: str, examples: Iterable[str]) -> dict[str, Any]:
    return {"type": "string", "description": description, "examples": list(examples)}


def _sweep(value: Mapping[str, Any]) -> dict[str, Any]:
    """One value, or a list of them."""
    single = {keyword: rule for keyword, rule in value.items() if keyword != "description"}
    choice = {"if": {"type": "array"}, "then": {"items": single, "minItems": 1}, "else": single}
    return {"description": value.get("description", ""), **choice}


def _family_schema(name: str) -> dict[str, Any]:
    family = find_family(name)
    row = {
        "properties": {key: _sweep(value) for key, value in {**family.tile_keys, "repack": _REPACK}.items()},
        "required": list(family.required_keys),
        "additionalProperties": False,
    }
    return {
        "if": {"properties": {"kernel": {"const": name}}, "required": ["kernel"]},
        "then": {"properties": {"tiles": {"items": row}}},
    }


@functools.cache
def _validator(family: str | None, is_spec: bool, _targets: tuple[str, ...]) -> "Validator":
    """jsonschema is slow, and specs repeat their values. A value that has passed under a key is not checked again.

    The schema names the targets, which a user's folder may change, so they are a part of the cache's key.
    """
    from jsonschema import Draft202012Validator, validators

    passed: dict[tuple[int, str], bool] = {}

    def properties(validator: Any, rules: Mapping[str, Any], value: object, _: object) -> Iterator[Any]:
        for key, rule in rules.items():
            if isinstance(value, dict) and key in value and (case := (id(rule), repr(value[key]))) not in passed:
                errors = list(validator.descend(value[key], rule, path=key, schema_path=key))
                if not errors:
                    remember(passed, case, True)
                yield from errors

    schema = spec_schema([family] if family else [])
    if is_spec:
        schema["else"] = {"required": list(_REQUIRED)}
    extend: Callable[..., Any] = validators.extend
    validator: Validator = extend(Draft202012Validator, {"properties": properties})(schema)
    return validator


def violations(document: Fields) -> Iterator[tuple[tuple[str | int, ...], Mistake]]:
    """Each way in which a document breaks the schema, with the path of the value at fault."""
    family = next((name for name in family_names() if name == document.get("kernel")), None)
    targets = tuple(target.name for target in all_targets())
    for error in _validator(family, "defaults" not in document, targets).iter_errors(document):
        path = tuple(error.absolute_path)
        place = document.place
        value: Any = document
        for step in path:
            place, value = value.places[step], value[step]
        if error.validator == "additionalProperties":
            known = _schema_of(error)["properties"]
            for key in (key for key in value if key not in known):
                misplaced = path == ("defaults",) and key in _NO_DEFAULT
                message = f"{key} can have no default; give it in each spec." if misplaced else _unknown_key(key, known)
                yield path, Mistake(value.places[key], message)
        elif error.validator == "required":
            missing = [key for key in _schema_of(error)["required"] if key not in value]
            yield path, Mistake(place, f"{'this entry' if path else 'the spec'} lacks {', '.join(missing)}.")
        else:
            key = next(step for step in reversed(path) if isinstance(step, str))
            yield path, Mistake(place, _broken_rule(key, error))


def is_cut_at_a_comma(text: str) -> bool:
    """Whether this may be the end of a formula that YAML split, as it does `[maximum(acc, 0)]`."""
    return text.count(")") > text.count("(")


def _schema_of(error: "ValidationError") -> Any:
    return error.schema


def _unknown_key(key: str, known: Iterable[str]) -> str:
    hint = "Write a colon and a space between a key and its value." if set(key) & set(":=") else suggest(key, known)
    hint = QUOTE_THE_FORMULA if is_cut_at_a_comma(key) else hint
    return f"unknown key {key[:60]!r}. {hint}"


def _broken_rule(key: str, error: "ValidationError") -> str:
    value: Any = error.instance
    rule: Any = error.validator_value
    given = f"{key} is empty" if value in (None, []) else f"{key} has {value!r:.60}"
    match error.validator:
        case "type":
            kinds = " or ".join(_TYPE_NAMES.get(kind, kind) for kind in ([rule] if isinstance(rule, str) else rule))
            hint = " Leave the quotes out." if isinstance(value, str) and value.isdecimal() else ""
            return f"{given}, where it needs {kinds}.{hint}"
        case "pattern" if isinstance(error.schema, dict) and "examples" in error.schema:
            return f"{given}, which does not match the form of {error.schema['examples'][0]}."
        case "minItems":
            return f"{given}; give at least one value."
        case "const" if value == str(rule):
            return f"{given}. Leave the quotes out."
        case "const":
            return f"{given}; this tilewright reads {key} {rule}."
        case "minimum" | "maximum":
            return f"{given}; the {error.validator} is {rule}."
        case "multipleOf":
            return f"{given}, which is no multiple of {rule}; the nearest is {max(round(value / rule), 1) * rule}."
        case "enum" if all(type(each) is int for each in (value, *rule)):
            nearest = min(rule, key=lambda choice: abs(choice - value))
            return f"{given}, which is none of {', '.join(map(str, rule))}; the nearest is {nearest}."
        case "enum":
            return f"{given}, which is unknown. {suggest(value, rule)}"
    return f"{key}: {error.message}."
