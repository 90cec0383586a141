"""AITER's tables of shapes, tuned or untuned. Each row is a linear layer: X[M, K] times the transpose of W[N, K].

Tables of different sorts have the same columns. The sort is in the name of the file, and of a tuned row's kernel.
"""

import re
from collections.abc import Collection
from pathlib import PurePath

from . import element_types
from .calls import Call, MalformedError, Source, UnsupportedError
from .element_types import assumed_type, operand_types, read_type
from .fields import Fields, names

SYNONYMS = element_types.SYNONYMS | {"b": "batch"}

_OWN_COLUMNS = names("scaleAB bpreshuffle q_dtype_w cu_num kernelId libtype solidx")
_FOREIGN_COLUMNS = names("layout lda alpha beta")
_FILE_NAME = re.compile(r"tuned_(batched_)?gemm|a\d+w\d+.*gemm|gemm.*a\d+w\d+")
_HARMLESS = names("""
    gfx cu_num libtype kernelId kernelName solidx soltimes splitK us tflops bw errRatio tile_m tile_n tile_k lds_stage
    use_cshuffle_epilog use_async_copy waves_per_eu
""")
#: What in a name marks each sort that is not read.
_OTHER_SORTS = {
    re.compile(r"a(?!8w8|16w16)\d+w\d+|fp?[46]gemm|fp[46]"): "4-bit, 6-bit or mixed types",
    re.compile(r"block_?scale|mxscale|mxfp|per1x"): "block scales",
}
_SHUFFLED = re.compile(r"[bw]_?preshuf")


def has_table(columns: Collection[str], source: Source) -> bool:
    if _FOREIGN_COLUMNS.intersection(columns):
        return False
    return bool(_OWN_COLUMNS.intersection(columns) or _FILE_NAME.search(_file_name(source)))


def read_row(fields: Fields) -> Call:
    sort = f"{_file_name(fields.source)} {fields.text('kernelName')}"
    for mark, what in _OTHER_SORTS.items():
        if found := mark.search(sort):
            raise UnsupportedError(f"AITER's {found[0]} rows have {what}, which are not supported")
    if fields.switch("bpreshuffle") if "bpreshuffle" in fields else _SHUFFLED.search(sort):
        raise UnsupportedError("bpreshuffle asks for a weight in AITER's own order, which is not supported")
    if missing := [size for size in "MNK" if size not in fields]:
        raise MalformedError(f"the row has no {', '.join(missing)}")
    keys: dict[str, object] = {size: fields.integer(size, 1) for size in ("m", "n", "k", "batch", "count")}
    keys |= _a8w8(fields) if "a8w8" in sort or "q_dtype_w" in fields else _unquantised(fields, sort)
    return fields.call("gemm", keys | {"layout": "rcr", "bias": int(fields.switch("bias"))}, _HARMLESS)


def _unquantised(fields: Fields, sort: str) -> dict[str, object]:
    named = "bf16" if "bf16" in sort and not fields.source.dtype else None
    if "dtype" in fields:
        dtype, out_dtype = operand_types(fields)
    else:
        out_dtype = read_type(fields, "out_dtype")
        dtype = named or assumed_type(fields, "bf16")
        if named:
            fields.notes.append("took the type bf16 from the name of AITER's table; say another with --dtype")
    scale = "scalar" if fields.switch("scaleAB") else None
    return {"dtype": dtype, "out_dtype": out_dtype, "scale_a": scale, "scale_b": scale}


def _a8w8(fields: Fields) -> dict[str, object]:
    """Both inputs have the weight's type, with a scale for each token and for each output channel."""
    dtype = read_type(fields, "q_dtype_w") or assumed_type(fields, "i8")
    if read_type(fields, "q_dtype_a") not in (None, dtype):
        raise UnsupportedError("q_dtype_a and q_dtype_w differ; the inputs must have one type")
    out_dtype = read_type(fields, "out_dtype", "dtype")
    if not out_dtype:
        fields.notes.append("AITER's a8w8 table names no type for its output, so bf16 is assumed")
    return {"dtype": dtype, "out_dtype": out_dtype or "bf16", "scale_a": "vector", "scale_b": "vector"}


def _file_name(source: Source) -> str:
    """With the folder's name where that gives the sort, as in a8w8_gemm_model_config/Llama-3.1-8B.csv."""
    path = PurePath(source.path.lower())
    return f"{path.parent.name}/{path.name}" if re.match(r"a\d+w\d+_", path.parent.name) else path.name
