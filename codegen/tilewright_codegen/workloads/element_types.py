"""The types of a line's operands: other programs' names for them, and what is assumed where a table has none."""

import re
from functools import lru_cache

from tilewright import ArgumentError
from tilewright.dtypes import OUTPUTS, PRECISIONS, TF32, dtype_name

from .calls import MalformedError, UnsupportedError
from .fields import Fields, plain

#: The names of columns that hold a type, by the name that `operand_types` reads.
SYNONYMS = {
    **dict.fromkeys(("datatype", "indtype", "intype", "inputdtype", "inputtype"), "dtype"),
    **dict.fromkeys(("outtype", "otype", "outputdtype", "outputtype"), "outdtype"),
    **{spelling: plain(f"{operand}_type") for operand in "abcd" for spelling in (f"{operand}dtype", f"dtype{operand}")},
}

_OTHER_NAMES = {"h": "f16", "s": "f32", "d": "f64", "double": "f64", "f8": "f8e4m3", "f8fnuz": "f8e4m3fnuz"}
_OTHER_NAMES |= dict.fromkeys((*PRECISIONS, "xf32"), "f32")
_UNQUALIFIED_FP8 = re.compile(r"(torch\.)?(f|fp|float)8(_r)?")
#: What is surely a type, whether or not there are kernels for it.
_SOME_TYPE = re.compile(r"(torch\.)?(b?fp?|b?float|complex|u?int|[iu]|mxfp|nvfp|[tx]f|e)\d\w*|double|[dcz]")
_OF_ANOTHER_OPERAND = re.compile("acc|comp|bias|scale|out|quant")
_OF_A_TYPE = re.compile(r"(elem(ent)?|value|tensor|num(ber|eric)?|data)?(d?type|format|fmt)|prec")


@lru_cache(maxsize=256)
def known_type(text: str) -> str | None:
    """Our name for a type as NumPy, PyTorch or a BLAS library spells it."""
    name = "f8" if _UNQUALIFIED_FP8.fullmatch(text) else plain(text.removesuffix("_r"))
    try:
        return dtype_name(_OTHER_NAMES.get(name, name))
    except ArgumentError:
        return None


def allowed_precision(fields: Fields, *names: str) -> str | None:
    """`tf32` if one of these fields names it, as in `xf32_r`, `c_xf32_r` and `CUBLAS_COMPUTE_32F_FAST_TF32`."""
    unread = {plain(name): value for name, value in fields.unread().items()}
    return TF32 if any(re.search("[xt]f32", unread.get(plain(name), "").lower()) for name in names) else None


def read_type(fields: Fields, *names: str) -> str | None:
    """The type in the first of these fields that the line has."""
    name = next((name for name in names if name in fields), None)
    if name is None:
        return None
    text, said = fields.text(name), fields.source.dtype if fields.in_table else None
    if text in ("none", "nan"):  # how Python writes that there is none
        return None
    if _UNQUALIFIED_FP8.fullmatch(text):
        return unqualified_fp8(fields)
    if found := known_type(text):
        return found
    if _SOME_TYPE.fullmatch(text) or not fields.in_table:
        raise UnsupportedError(f"the type {text[:40]} is not supported")
    if not said:
        raise MalformedError(f"{name} is {text[:40]!r}, which is no known type; correct it, or say it with --dtype")
    fields.notes.append(f"read the unknown type {text[:40]!r} as {said}")
    return said


def unqualified_fp8(fields: Fields) -> str:
    """Programs have one name for both kinds, and the GPU that they ran on decides."""
    if fields.source.dtype == "f8e4m3fnuz":
        return "f8e4m3fnuz"
    if fields.source.dtype != "f8e4m3":
        fields.notes.append("read fp8 as f8e4m3; in older logs from gfx942 it is f8e4m3fnuz, which --dtype can say")
    return "f8e4m3"


def operand_types(fields: Fields, default: str | None = None) -> tuple[str, str | None]:
    """The type of the inputs, and of the output if the line names one. `default` is the logging program's own."""
    common = read_type(fields, "dtype", "precision") or default
    a_type, b_type = (read_type(fields, f"{operand}_type") or common for operand in "ab")
    out_type = read_type(fields, "out_dtype", "d_type", "c_type")
    if a_type and b_type and a_type != b_type:
        raise UnsupportedError(f"A is {a_type} and B is {b_type}; they must have one type")
    usual = out_type if out_type in ("f16", "bf16") else "f32"
    return a_type or b_type or assumed_type(fields, usual), out_type


def assumed_type(fields: Fields, usual: str) -> str:
    """The type of a row with no column that is known to hold it: another column's, the user's, or the usual one."""
    holders = [name for name, cell in fields.unread().items() if _may_hold_the_type(name.lower(), cell.lower())]
    missing = "the table names no type for its inputs"
    if len(holders) == 1:
        name, text = holders[0], fields.text(holders[0])
        if _is_a_type(text):
            if plain(name) != "type":
                fields.notes.append(f"took the type from the column {name[:40]!r}")
            return read_type(fields, name) or usual
        missing = f"{text[:40]!r} in the column {name[:40]!r} is no known type"
    if not fields.source.dtype:
        fields.notes.append(f"{missing}, so {usual} is assumed; say it with --dtype")
    return fields.source.dtype or usual


def _is_a_type(text: str) -> bool:
    return len(text) > 1 and bool(known_type(text) or _SOME_TYPE.fullmatch(text))


def _may_hold_the_type(name: str, cell: str) -> bool:
    """A weight's type is the inputs' too, unless the weight is quantised."""
    if _OF_ANOTHER_OPERAND.search(name):
        return False
    if re.search(r"weight|(?<![a-z])w(?![a-z])", name):
        return known_type(cell) in ("f32", "f16", "bf16")
    return _is_a_type(cell) or bool(_OF_A_TYPE.fullmatch(plain(name)))


def bias_type(given: str | None, dtype: str, out_dtype: str | None, notes: list[str]) -> str | None:
    """A bias is f32 or of the output's type. No choice of kernel depends on which, so another is only noted."""
    out_type = out_dtype or OUTPUTS.get(dtype, [dtype])[0]
    if given in (None, "f32", out_type):
        return given
    notes.append(f"read a bias of type {given} as {out_type}, the output's type")
    return None
