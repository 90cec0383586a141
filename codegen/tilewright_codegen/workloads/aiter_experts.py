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
    dtype = _unquantised_type(fields)
    if fields.switch("doweight_stage1"):
        fields.notes.append("doweight_stage1 applies the router's weights in the first product; here the second does")
    return fields.call(
        "experts", {**sizes, "dtype": dtype, **_formula(fields), "count": fields.integer("count", 1)}, _HARMLESS
    )


def _member(fields: Fields, column: str, default: str) -> str:
    """Of one of AITER's enumerations, which tables write as `QuantType.No` or as `No`."""
    return fields.text(column, default).rpartition(".")[2]


def _unquantised_type(fields: Fields) -> str:
    stored = {column: fields.text(column) for column in ("q_dtype_a", "q_dtype_w", "q_dtype") if column in fields}
    if (scheme := _member(fields, "q_type", "no")) not in ("no", "none"):
        raise UnsupportedError(f"AITER's fmoe rows with q_type {scheme[:40]} are quantised, which is not supported")
    dtype = read_type(fields, "dtype") or assumed_type(fields, "bf16")
    for column, text in stored.items():
        if text not in ("none", "nan") and known_type(text) != dtype:
            raise UnsupportedError(f"{column} is {text[:40]} and dtype {dtype}; quantised experts are not supported")
    return dtype


def _formula(fields: Fields) -> dict[str, object]:
    activation, is_gated = _member(fields, "act_type", "silu"), "use_g1u1" not in fields or fields.switch("use_g1u1")
    if activation == "swiglu" and is_gated:
        fields.notes.append("read Swiglu as gpt-oss's gate, with the weights as transformers holds that model's")
        operands = "limit:scalar:7,alpha:scalar:1.702"
        return {"layout": "rr", "epilogue": f'"{GPT_OSS_GATE}"', "operands": operands, "gating": "pairs"}
    if activation not in _ACTIVATIONS:
        raise UnsupportedError(f"act_type {activation[:40]!r} is not supported")
    return {"epilogue": _ACTIVATIONS[activation] + ("(gate)*up" if is_gated else "(acc)")}
