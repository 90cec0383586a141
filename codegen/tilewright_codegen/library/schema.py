"""The JSON Schema of a library's manifest."""

from typing import Any

from tilewright import manifest
from tilewright.dtypes import ITEMSIZE, OUTPUTS, PRECISIONS
from tilewright.epilogue import GATINGS, OPERAND_KINDS
from tilewright.manifest.expressions import OPERATORS
from tilewright.ops import OPERATIONS
from tilewright.weights import CODES

Schema = dict[str, Any]

_TEXT = {"type": "string"}
_COUNT = {"type": "integer", "minimum": 0}
_TREE = {"$ref": "#/$defs/tree"}
_PATH = {"$ref": "#/$defs/path"}


def manifest_schema() -> Schema:
    target = _record(
        kind={"enum": ["cpu", "cuda", "hip"]},
        units=_COUNT,
        shared_limit=_COUNT,
        pool=_or_null(_PATH),
        optional={
            "devices": _list(_TEXT) | {"description": "The architectures that run it. Default: that of its name."},
            "bases": _list(_TEXT) | {"description": "Targets whose instance names and tuning records apply to it."},
            "aliases": _list(_TEXT) | {"description": "Its other names, those of products among them."},
            "peer": _by_name({"type": "number"}) | {"description": "The speed of other programs' kernels."},
        },
    )
    file = _record(sha256={"type": "string", "pattern": "^[0-9a-f]{64}$"}, bytes=_COUNT, optional={"source": _PATH})
    library = _record(
        format={"const": manifest.FORMAT},
        version={"enum": list(range(1, manifest.VERSION + 1))},
        targets=_by_name(target),
        files=_by_name(file) | {"propertyNames": _PATH},
        tables=_list(_PATH) | {"description": "The shipped tuning tables."},
        instances=_list(_instance()),
        recipes=_list(_recipe()),
        rules=_list(_record(holds=_TREE, sentence=_TEXT, values=_by_name(_TREE))),
        arguments=_list(_argument()),
        shared=_list(_TREE) | {"description": "The subtrees that trees name as @0, @1 and so on."},
        optional={
            "operations": _by_name(_operation()) | {"description": "The record of each operation. From version 2."},
            "crc32": _COUNT | {"description": "Of the text before this member, which comes last."},
        },
    )
    path = {"type": "string", "description": "Relative to the library.", "not": {"pattern": r"^/|(^|/)\.\.(/|$)|\\"}}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "tilewright manifest",
        **library,
        "$defs": {"path": path, "tree": _tree()},
    }


def _operation() -> Schema:
    role = {"enum": ["input", "output", "vector", "scale"]}
    buffer = _record({}, name=_TEXT, dtype=_TEXT, axes=_list(_TEXT), role=role)
    buffer["properties"]["optional"] = {"type": "boolean"}
    usual = _by_name({"type": "integer"}) | {"description": "The value of each for a runtime that does not know it."}
    return _record(buffers=_list(buffer), scalars=_list(_TEXT), optional_fields=usual)


def _instance() -> Schema:
    operations = OPERATIONS.values()
    return _record(
        name=_TEXT,
        op={"enum": list(OPERATIONS)},
        direction={"enum": sorted({name for each in operations for name in each.directions})},
        target=_TEXT,
        kernel=_TEXT,
        dtype={"enum": list(OUTPUTS)},
        out_dtype={"enum": list(ITEMSIZE)},
        layout={"enum": list(dict.fromkeys(name for each in operations for name in each.layouts))},
        specialization=_TEXT,
        tile=_by_name({"type": ["integer", "string", "boolean"]}),
        repack={"type": "boolean"},
        static=_or_null(_TEXT) | {"description": "The one problem that a static instance accepts."},
        source=_or_null(_PATH),
        binary=_or_null(_PATH),
        resources=_or_null(_by_name(_COUNT) | {"required": ["registers", "shared_bytes", "spill_bytes"]}),
        recipe=_COUNT | {"description": "An index into the recipes."},
        constants=_list({"type": ["number", "string"]}) | {"description": "What its recipe names $0, $1 and so on."},
        optional={
            "epilogue": _TEXT | {"description": "The form that it has compiled in."},
            "operands": _list({"enum": list(OPERAND_KINDS)}),
            "gating": {"enum": [*GATINGS, None]},
            "weight": {"enum": list(CODES), "description": "The type of codes, if its B is a quantised weight."},
            "precision": {"enum": list(PRECISIONS), "description": "With tf32, it rounds its inputs to that."},
        },
    )


def _argument() -> Schema:
    place: Schema = {"name": _TEXT, "offset": _COUNT}
    address: Schema = {"buffer": _TREE, "byte_offset": _TREE}
    number = _record(**place, type={"enum": ["i32", "u32", "i64", "f32"]}, value=_TREE)
    pointer = _record(**place, type={"const": "pointer"}, **address)
    encoding: Schema = {
        "mode": {"enum": ["tiled", "im2col"]},
        "inputs": _by_name(_TREE),
        "axes": _by_name(_list(_TREE)),
    }
    tensor_map = _record(**place, type={"const": "tensor_map"}, **address, **encoding)
    return {"oneOf": [number, pointer, tensor_map]}


def _recipe() -> Schema:
    triple = _list(_TREE) | {"minItems": 3, "maxItems": 3}
    launch = _record(
        binary=_TREE,
        symbol=_TREE,
        when=_TREE,
        grid=triple,
        block=triple,
        cluster=triple,
        shared_bytes=_TREE,
        attributes=_by_name(_TREE),
        arguments=_list(_COUNT) | {"description": "Indexes into the arguments."},
    )
    return _record(
        parameters=_list(_record(name=_TEXT, default=_TREE, choices=_list({"type": "integer"}))),
        rules=_list(_COUNT) | {"description": "Indexes into the rules."},
        cost=_TREE | {"description": "In microseconds."},
        workspace_bytes=_TREE,
        launches=_list(launch),
        optional={"preference": _TREE | {"description": "Orders the instances of one family, before their costs."}},
    )


def _tree() -> Schema:
    return {
        "description": 'A number, a name, ["text", string], or [operator, operand, ...].',
        "type": ["number", "string", "array"],
        "prefixItems": [{"enum": ["text", *OPERATORS]}],
        "items": _TREE,
        "minItems": 2,
    }


def _record(optional: Schema | None = None, **required: Any) -> Schema:
    properties = required | (optional or {})
    return {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}


def _list(item: Schema) -> Schema:
    return {"type": "array", "items": item}


def _by_name(value: Schema) -> Schema:
    return {"type": "object", "additionalProperties": value}


def _or_null(value: Schema) -> Schema:
    return {"anyOf": [value, {"type": "null"}]}
