"""AITER's `fmoe` tables, tuned or untuned. Each row is one layer of experts."""

from tilewright.ops.experts.problem import GPT_OSS_GATE

from .calls import Call, MalformedError, UnsupportedError
from .element_types import assumed_type, known_type, read_type
from .fields import Fields, names

COLUMNS = names("token model_dim inter_dim")

_SIZES = {"tokens": "token", "experts": "expert", "top": "topk", "hidden": "model_dim", "intermediate": "inter_dim"}
#: AITER counts these in the sizes, and its kernels pass over them.
_PADDINGS = {"hidden": "hidden_pad", "intermediate": "intermediate_pad"}
_ACTIVATIONS = {"silu": "silu", "gelu": "gelu", "no": ""}
#: How many of k share a scale under each `q_type`. 0 is all of them.
_GROUPS = {"per_tensor": 0, "per_token": 0, "per_1x32": 32, "per_1x128": 128, "per_128x128": 128}
#: The codes of each `q_dtype_w`. A checkpoint's fp8 is e4m3fn, whatever the GPU made of it.
_CODES = {
    **dict.fromkeys(("float8_e4m3fn", "float8_e4m3fnuz", "fp8"), "f8e4m3"),
    **dict.fromkeys(("float4_e2m1fn_x2", "fp4x2"), "f4e2m1"),
    **dict.fromkeys(("int4", "i4x2"), "u4"),
    **dict.fromkeys(("int8", "i8"), "u8"),
}
_HARMLESS = names("""
    gfx cu_num block_m ksplit us us1 us2 total_us kernelId kernelName kernelName1 kernelName2 err err1 err2 run_1stage
    tflops bw tag xbf16 flat
""")


def read_row(fields: Fields) -> Call:
    if missing := [column for column in _SIZES.values() if column not in fields]:
        raise MalformedError(f"the row has no {', '.join(missing)}")
    sizes = {
        key: fields.integer(column, 0) - fields.integer(_PADDINGS.get(key, ""), 0) for key, column in _SIZES.items()
    }
    types = _types(fields)
    if fields.switch("doweight_stage1"):
        fields.notes.append("doweight_stage1 applies the router's weights in the first product; here the second does")
    return fields.call(
        "experts", {**sizes, **types, **_formula(fields), "count": fields.integer("count", 1)}, _HARMLESS
    )


def _member(fields: Fields, column: str, default: str) -> str:
    """Of one of AITER's enumerations, which tables write as `QuantType.No` or as `No`."""
    return fields.text(column, default).rpartition(".")[2]


def _types(fields: Fields) -> dict[str, object]:
    dtype = read_type(fields, "dtype") or assumed_type(fields, "bf16")
    of_both = _member(fields, "q_dtype", "none")
    of_x, stored = (_member(fields, column, of_both) for column in ("q_dtype_a", "q_dtype_w"))
    keeps_x, is_dense = (text in ("none", "nan") or known_type(text) == dtype for text in (of_x, stored))
    scheme = _member(fields, "q_type", "no")
    if keeps_x and is_dense:
        return {"dtype": dtype}
    if scheme not in _GROUPS:
        raise UnsupportedError(f"the row is quantised, but its q_type is {scheme[:40]}, none of {', '.join(_GROUPS)}")
    if stored not in _CODES:
        raise UnsupportedError(f"experts with q_dtype_w {stored[:40]} and dtype {dtype} are not supported")
    if not keeps_x:
        fields.notes.append(f"AITER rounds the activations to {of_x[:40]} too; here they stay {dtype}")
    return {"dtype": dtype, "weight": _CODES[stored], "group": _GROUPS[scheme]}


def _formula(fields: Fields) -> dict[str, object]:
    activation, is_gated = _member(fields, "act_type", "silu"), "use_g1u1" not in fields or fields.switch("use_g1u1")
    if activation == "swiglu" and is_gated:
        fields.notes.append("read Swiglu as gpt-oss's gate, with the weights as transformers holds that model's")
        operands = "limit:scalar:7,alpha:scalar:1.702"
        return {"layout": "rr", "epilogue": f'"{GPT_OSS_GATE}"', "operands": operands, "gating": "pairs"}
    if activation not in _ACTIVATIONS:
        raise UnsupportedError(f"act_type {activation[:40]!r} is not supported")
    return {"epilogue": _ACTIVATIONS[activation] + ("(gate)*up" if is_gated else "(acc)")}
