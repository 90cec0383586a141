"""Puts the C runtime together as one file: constants from Python's records, `c/`, and each operation's own C."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator
from importlib import resources

from tilewright.checks import F32_OVERFLOW
from tilewright.dtypes import DTYPES, PRECISIONS, SPELLINGS
from tilewright.epilogue import ACTIVATIONS, FUNCTIONS, GATINGS
from tilewright.epilogue.form import SHARED_FORMS
from tilewright.epilogue.parser import LONGEST_FORMULA, MOST_LEVELS, MOST_OPERANDS
from tilewright.ops.block_scales import SCALE_BLOCK
from tilewright.ops.buffers import OPERAND_PREFIX
from tilewright.ops.problem import Problem, line_keys
from tilewright.problems.parse import LONGEST_LINE, MOST_CALLS, TEXT_KEYS
from tilewright.select.selector import NEARBY_SLACK
from tilewright.select.tuning import NEARBY_FACTOR
from tilewright.settings import MOST_THREADS
from tilewright.weights import CODES
from tilewright.weights.storage import LEAST_GROUP, PANEL, WHOLE_SHIFT

from ..compile.cache import digest
from .operations import (
    FIELDS_OF_OPERAND,
    FIRST_OWN_FIELD,
    OPERAND_FIELDS,
    SHARED_FIELDS,
    SHARED_KEYS,
    NativeOperation,
    native_operations,
)
from .tables import LIMITS, NODE_OPERATIONS, c_text

#: Each uses only those before it.
_FILES = """
    base text arrays formula problem weights line numbers settings recipes devices threads cpu cuda hip sites ranking
    tuning selection plans json calls checkpoints repacking
"""
_KEY_TYPES = {int: "INTEGER", float: "REAL", bool: "SWITCH", str: "WORD", tuple[int, ...]: "SIZES"}
_OPERATIONS_MARK = "/* The operations. */\n"


def c_file(name: str) -> str:
    return resources.files(__package__).joinpath("c", name).read_text(encoding="utf-8")


def public_header() -> str:
    own = "\n".join(each.file("native.h") for each in native_operations().values())
    return c_file("tilewright.h").replace(_OPERATIONS_MARK, own)


@functools.cache
def runtime_source() -> tuple[str, str]:
    """The source, which is the same for every library, and the symbol by which a library's tables refer to it."""
    operations = native_operations().values()
    pieces = {"system.h": c_file("system.h"), "tilewright.h": public_header(), "tables.h": c_file("tables.h")}
    pieces["constants"] = "\n".join(_constants(operations))
    pieces |= {f"{name}.c": c_file(f"{name}.c") for name in _FILES.split()}
    for each in operations:
        pieces[f"{each.name}/constants"] = "\n".join(_operation_constants(each))
        pieces[f"{each.name}/native.c"] = each.file("native.c")
    rows = (
        f'{{"{word}", {word}_keys, {each.name}_buffers, &{word}_code, "{each.name}"}}'
        for each in operations
        for word in each.problems
    )
    pieces["operations"] = f"static const Operation OPERATIONS[] = {{{', '.join(rows)}}};"
    pieces["exports.c"] = c_file("exports.c")
    source = "".join(f'#line 1 "{name}"\n{text}\n' for name, text in pieces.items())
    symbol = f"tw_runtime_{digest(source)[:16]}"
    return f"#define THIS_RUNTIME {symbol}\n{source}", symbol


def _enumeration(prefix: str, names: Iterable[str], first: int = 0) -> str:
    return f"enum {{ {', '.join(f'{prefix}_{name.upper()} = {at}' for at, name in enumerate(names, first))} }};"


def _words(name: str, words: Iterable[str]) -> str:
    return f"static const char* const {name}[] = {{{', '.join(map(c_text, words))}, NULL}};"


def _constants(operations: Iterable[NativeOperation]) -> Iterator[str]:
    numbers = {
        **LIMITS,
        "MOST_KEYS": max(len(each.key_places) for each in operations) + 1,  # the last takes keys with no C side
        "MOST_FIELDS": FIRST_OWN_FIELD + max(len(each.side.fields) for each in operations),
        "FIELD_OPERANDS": len(SHARED_FIELDS),
        "OPERAND_FIELDS": FIELDS_OF_OPERAND,
        "MOST_OPERANDS": MOST_OPERANDS,
        "MOST_LEVELS": MOST_LEVELS,
        "MOST_THREADS": MOST_THREADS,
        "MOST_CALLS": MOST_CALLS,
        "LONGEST_FORMULA": LONGEST_FORMULA,
        "LONGEST_LINE": LONGEST_LINE,
        "LEAST_GROUP": LEAST_GROUP,
        "PANEL": PANEL,
        "SCALE_BLOCK": SCALE_BLOCK,
        "WHOLE_SHIFT": WHOLE_SHIFT,
        "CODE_NAMES": c_text(", ".join(CODES)),
        "F32_OVERFLOW": F32_OVERFLOW,
        "NEARBY_FACTOR": NEARBY_FACTOR,
        "NEARBY_SLACK": NEARBY_SLACK,
        "OPERAND_PREFIX": c_text(OPERAND_PREFIX),
        "OPERATION_NAMES": c_text(" or ".join(word for each in operations for word in each.problems)),
        "DTYPE_NAMES": c_text(", ".join(DTYPES)),
    }
    yield from (f"#define {name} {value}" for name, value in numbers.items())
    yield _enumeration("OP", NODE_OPERATIONS)
    yield _enumeration("KEY", SHARED_KEYS)
    yield _enumeration("FIELD", SHARED_FIELDS)
    yield _enumeration("OPERAND", (*OPERAND_FIELDS, "strides"))
    yield _words("ACTIVATIONS", ACTIVATIONS)
    yield _words("GATINGS", GATINGS)
    yield _words("PRECISIONS", PRECISIONS)
    yield _words("SHARED_FORMS", map(str, SHARED_FORMS.values()))
    yield _words("FUNCTION_NAMES", FUNCTIONS)
    arities = (str(len(each.parameters)) for each in FUNCTIONS.values())
    yield f"static const int FUNCTION_ARITIES[] = {{{', '.join(arities)}}};"
    yield from _types()
    yield from _codes()


def _codes() -> Iterator[str]:
    yield from (_words(f"FACTORS_OF_{name}", each.factor_types) for name, each in CODES.items())
    yield from (_words(f"NAMES_OF_{name}", (name, *each.spellings)) for name, each in CODES.items())
    yield "typedef struct { const char *const *names, *const *factors; int bits, usual_zero, has_byte_scales; } Code;"
    rows = (
        f"{{NAMES_OF_{name}, FACTORS_OF_{name}, {each.bits}, {each.usual_zero}, {each.has_byte_scales:d}}}"
        for name, each in CODES.items()
    )
    yield f"static const Code CODES[] = {{{', '.join(rows)}}};"


def _types() -> Iterator[str]:
    order = [*DTYPES]
    yield _enumeration("DTYPE", order)
    yield "typedef struct { const char* name; int size, outputs, usual_output, has_scales, most_terms, is_fp8; } DType;"
    yield "static const DType DTYPES[] = {"
    for each in DTYPES.values():
        outputs = [order.index(name) for name in each.outputs]
        numbers = each.size, sum(1 << at for at in outputs), (*outputs, 0)[0], each.has_scales, each.most_terms or 0
        yield f"    {{{c_text(each.name)}, {', '.join(str(int(number)) for number in (*numbers, each.is_fp8))}}},"
    yield "};"
    spellings = sorted(SPELLINGS.items(), key=lambda pair: pair[0] not in DTYPES)  # the usual ones are found first
    rows = (f"{{{c_text(text)}, {order.index(name)}}}" for text, name in spellings)
    yield f"static const struct {{ const char* text; int dtype; }} DTYPE_SPELLINGS[] = {{{', '.join(rows)}}};"


def _operation_constants(native: NativeOperation) -> Iterator[str]:
    name = native.name
    yield _enumeration(name.upper(), native.side.keys, len(SHARED_KEYS))
    yield _enumeration(f"{name.upper()}_FIELD", native.side.fields, FIRST_OWN_FIELD)
    yield _words(f"{name}_buffers", (buffer.name for buffer in native.operation.buffers))
    for word, problem in native.problems.items():
        yield from _keys(native, word, problem)


def _keys(native: NativeOperation, word: str, problem: type[Problem]) -> Iterator[str]:
    yield f"static const Key {word}_keys[] = {{"
    for key, field in line_keys(problem).items():
        if key in native.key_places:
            kind = _KEY_TYPES[str if key in TEXT_KEYS else field.type]  # type: ignore[index]
            yield f'    {{"{key}", {native.key_places[key]}, {kind}, {int(field.default is dataclasses.MISSING)}}},'
        else:
            yield f'    {{"{key}", MOST_KEYS - 1, UNREAD, 0}},'
    yield '    {"count", KEY_COUNT, INTEGER, 0},\n    {NULL, 0, 0, 0},\n};'
