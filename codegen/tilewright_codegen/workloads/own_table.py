"""Rows of a table whose columns are the keys of a problem line."""

import dataclasses
import re
from collections.abc import Collection

from tilewright import ops
from tilewright.dtypes import PRECISIONS
from tilewright.epilogue import ACTIVATIONS
from tilewright.ops.problem import line_keys
from tilewright.problems.parse import TEXT_KEYS

from . import element_types
from .calls import Call, MalformedError, UnsupportedError
from .element_types import allowed_precision, operand_types
from .fields import Fields, names, plain

_FIELDS = {op: line_keys(kind) for op, kind in ops.PROBLEMS.items()}
_SIZES = {
    op: [key for key, each in known.items() if each.default is dataclasses.MISSING] for op, known in _FIELDS.items()
}
_KEYS = {key: each.type for known in _FIELDS.values() for key, each in known.items()} | {"count": int}
OPERATIONS = tuple(_FIELDS)
# A row with only m and k is more likely a product that lacks its n. So it must say `quantize` in a column `op`.
_IMPLIED = {op: sizes for op, sizes in _SIZES.items() if op != "quantize"}

# A key that has a size for each axis may have a column for each, as in AITER's table of convolutions.
_AXIS_COLUMNS = {
    "image": ("d", "h", "w"),
    "filter": ("kd", "kh", "kw"),
    **{key: tuple(plain(key) + axis for axis in "dhw") for key in ("stride", "pad", "dilation")},
}
SYNONYMS = element_types.SYNONYMS | {
    **dict.fromkeys(("b", "batchcount"), "batch"),
    **dict.fromkeys(("calls", "callcount"), "count"),
    **{f"dil{axis}": f"dilation{axis}" for axis in "dhw"},
    "kt": "kd",
    "padding": "pad",
}
#: Other tools' tables have the type in a column `precision`.
_TYPE_KEYS = ("dtype", "out_dtype", "precision")
_HARMLESS = names("compute_type acc_type acc_dtype split_k")


def operation_of(columns: Collection[str]) -> str | None:
    """The operation whose sizes these columns name; of several, the one with the most, and then the most other keys."""
    given = {*columns, *(key for key, axes in _AXIS_COLUMNS.items() if axes[-1] in columns)}
    fitting = [op for op, sizes in _IMPLIED.items() if given.issuperset(map(plain, sizes))]
    return max(fitting, key=lambda op: (len(_SIZES[op]), len(given & {*map(plain, _FIELDS[op])})), default=None)


def read_row(fields: Fields) -> Call:
    op = fields.text("op") or operation_of([plain(name) for name in fields.unread()])
    if op and op not in _SIZES:
        raise UnsupportedError(f"{op[:40]} is none of the operations {', '.join(_SIZES)}")
    keys = _sizes_by_axis(fields)
    op = op or max(
        _IMPLIED, key=lambda op: sum(size in keys or size in fields for size in _SIZES[op]) / len(_SIZES[op])
    )
    # A key of another operation, such as `tokens` beside m, n and k, is judged as any unknown column is.
    own = [key for key in (*_FIELDS[op], "count") if key in fields and key not in _TYPE_KEYS]
    keys["precision"] = allowed_precision(fields, "dtype", "precision", "compute_type")
    if any(plain(name) == "precision" and cell.lower() in PRECISIONS for name, cell in fields.unread().items()):
        keys["precision"] = fields.text("precision")
    keys |= {key: _value(fields, key) for key in own if not _is_a_share(fields, key)}
    if (named := fields.text("epilogue")) in ACTIVATIONS and "activation" not in keys:
        keys["epilogue"], keys["activation"] = None, named  # other tools' tables name an activation in this column
    if missing := [size for size in _SIZES[op] if size not in keys]:
        raise MalformedError(f"the row has no {', '.join(missing)}")
    keys["dtype"], keys["out_dtype"] = operand_types(fields)
    return dataclasses.replace(fields.call(op, keys, _HARMLESS), in_our_terms=True)


def _sizes_by_axis(fields: Fields) -> dict[str, object]:
    rank = sum(column in fields for column in _AXIS_COLUMNS["image"])
    keys: dict[str, object] = {}
    for key, columns in _AXIS_COLUMNS.items():
        if rank and key not in fields and all(column in fields for column in columns[-rank:]):
            keys[key] = [fields.integer(column, 1) for column in columns[-rank:]]
    return keys


def _is_a_share(fields: Fields, key: str) -> bool:
    """Whether a column `weight` says how much its row matters, and not how B is quantised."""
    cells = (cell for name, cell in fields.unread().items() if plain(name) == key == "weight")
    return any(re.fullmatch(r"[-+\d.,e% ]+", cell, re.IGNORECASE) for cell in cells)


def _value(fields: Fields, key: str) -> object:
    if _KEYS[key] is int:
        return fields.integer(key, 0)
    if _KEYS[key] is bool:
        return int(fields.switch(key))
    if key in TEXT_KEYS:  # the quotes keep spaces, and keep the cell from adding keys to the line
        text = fields.as_written(key).replace("#", "?").strip("\"' ").replace('"', "'")
        return f'"{text}"'
    return "".join(fields.text(key).replace("#", "?").split())
