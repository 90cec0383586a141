"""AITER's tables of shapes, tuned or untuned. Each row is a linear layer: X[M, K] times the transpose of W[N, K].

Tables of different sorts have the same columns. The sort is in the name of the file, and of a tuned row's kernel.
"""

import re
from collections.abc import Collection
from pathlib import PurePath

from tilewright.ops.block_scales import SCALE_BLOCK, blocks_in

from . import element_types
from .calls import Call, MalformedError, Source, UnsupportedError
from .element_types import assumed_type, operand_types, read_type, unqualified_fp8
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
    re.compile(r"mxscale|mxfp|per1x(?!128)|group\d+"): "scales of one byte, or for blocks of 32",
}
_BLOCK_SCALED = re.compile(r"block_?scale|per1x128")
#: AITER's fp8 is the GPU's own. Older tables name the GPU only by its compute units.
_FNUZ_GPUS = {"gfx942", "80", "228", "304"}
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
    is_shuffled = fields.switch("bpreshuffle") if "bpreshuffle" in fields else bool(_SHUFFLED.search(sort))
    has_blocks = _BLOCK_SCALED.search(sort)
    if is_shuffled and not has_blocks:
        raise UnsupportedError("bpreshuffle asks for a weight in AITER's own order, which is not supported")
    if missing := [size for size in "MNK" if size not in fields]:
        raise MalformedError(f"the row has no {', '.join(missing)}")
    sizes = {size: fields.integer(size, 1) for size in ("m", "n", "k", "batch", "count")}
    if has_blocks:
        keys = _block_scaled(fields, sizes["n"], sizes["k"], is_shuffled)
    else:
        keys = _a8w8(fields) if "a8w8" in sort or "q_dtype_w" in fields else _unquantised(fields, sort)
    return fields.call("gemm", {**sizes, "layout": "rcr", **keys, "bias": int(fields.switch("bias"))}, _HARMLESS)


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
    return _quantised_types(fields, dtype) | {"scale_a": "vector", "scale_b": "vector"}


def _block_scaled(fields: Fields, n: int, k: int, is_shuffled: bool) -> dict[str, object]:
    """The weight's scales lie as the weight does, with k along their rows."""
    keys = _quantised_types(fields, read_type(fields, "q_dtype_w") or _own_fp8(fields)) | {"scale_a": "block"}
    if is_shuffled:
        fields.notes.append("read a weight in AITER's own order as one that `import_weight` has repacked")
        return keys | {"layout": "rrr", "weight": "f8e4m3", "group": SCALE_BLOCK}
    return keys | {"scale_b": "block", "scale_b_strides": (blocks_in(n) * blocks_in(k), 1, blocks_in(k))}


def _own_fp8(fields: Fields) -> str:
    if "gfx" in fields:
        return "f8e4m3fnuz" if fields.text("gfx") in _FNUZ_GPUS else "f8e4m3"
    return "f8e4m3fnuz" if fields.text("cu_num") in _FNUZ_GPUS else unqualified_fp8(fields)


def _quantised_types(fields: Fields, dtype: str) -> dict[str, object]:
    if read_type(fields, "q_dtype_a") not in (None, dtype):
        raise UnsupportedError("q_dtype_a and q_dtype_w differ; the inputs must have one type")
    out_dtype = read_type(fields, "out_dtype", "dtype")
    if not out_dtype:
        fields.notes.append("AITER's a8w8 table names no type for its output, so bf16 is assumed")
    return {"dtype": dtype, "out_dtype": out_dtype or "bf16"}


def _file_name(source: Source) -> str:
    """With the folder's name where that gives the sort, as in a8w8_gemm_model_config/Llama-3.1-8B.csv."""
    path = PurePath(source.path.lower())
    return f"{path.parent.name}/{path.name}" if re.match(r"a\d+w\d+_", path.parent.name) else path.name
