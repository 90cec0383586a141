"""PyTorch's TunableOp files, tuned or untuned. Their sizes are column-major, as in BLAS."""

import re

from tilewright.dtypes import TF32

from .blas import row_major_layout
from .calls import Call, MalformedError, Source, UnsupportedError
from .element_types import allowed_precision, bias_type
from .fields import Fields, names

ROW = re.compile(
    r"\b(?P<op>[a-z]*TunableOp)_(?P<types>[\w:<>]+)_[ntc]{2}\"?\s*[,;\t]\s*\"?(?P<sizes>[\w:<>]*)",
    re.IGNORECASE,
)
VALIDATOR = re.compile(r"\"?Validator\"?\s*[,;\t]", re.IGNORECASE)

_SIZES = re.compile(
    r"(?P<trans_a>[ntc])(?P<trans_b>[ntc])_(?P<m>\d+)_(?P<n>\d+)_(?P<k>\d+)(?:_b_(?P<batch>\d+))?"
    r"(?:_ld_(?P<lda>\d+)_(?P<ldb>\d+)_(?P<ldc>\d+))?(?:_rw_(?P<rowwise>[01]))?"
    r"(?:_bias_(?P<bias>[\w:]+))?"
)
_OPERATIONS = ("gemm", "gemmandbias", "gemmstridedbatched", "scaledgemm")
_TYPES = {
    "double": "f64",
    "float": "f32",
    "tf32": "f32",
    "half": "f16",
    "bfloat16": "bf16",
    "float8_e4m3fn": "f8e4m3",
    "float8_e4m3fnuz": "f8e4m3fnuz",
}
_ACTIVATIONS = {"none": None, "relu": "relu", "gelu": "gelu_tanh"}
# The keys of the whole call that only repeat the signature.
_REPEATED = names("""
    function M N K lda ldb ldc ldd transA transB batch_count a_type b_type c_type d_type bias_type scale_type
    compute_type scaleA scaleB stride_a stride_b stride_c stride_d
""")


def read_row(row: re.Match[str], rest: str, source: Source) -> list[Call]:
    """Reads a line that `ROW` matched. The `rest` has the kernel, its time and perhaps the whole call, in YAML."""
    operation = row["op"].lower().removesuffix("tunableop")
    if operation not in _OPERATIONS:
        raise UnsupportedError(f"{row['op'][:40]} is not a GEMM")
    sizes = _SIZES.fullmatch(row["sizes"].lower())
    if not sizes:
        raise MalformedError(f"{row['sizes'][:60]!r} is not one of PyTorch's signatures, such as tn_64_32_16")
    types = [_dtype(name) for name in re.findall(r"float8_[^_]+|[^_]+", row["types"].lower())]
    if len(set(types[:2])) != 1:
        raise UnsupportedError(f"A and B must have one type, not {row['types'][:60]}")
    scale = None
    if operation == "scaledgemm":
        scale = "vector" if sizes["rowwise"] == "1" else "scalar"
    has_bias = operation == "gemmandbias" or sizes["bias"] not in (None, "none")
    call = Fields(re.findall(r"(\w+): ([^,}\s]+)", rest.partition("{")[2]), source)
    keys: dict[str, object] = {
        "m": sizes["n"],
        "n": sizes["m"],
        "k": sizes["k"],
        "batch": sizes["batch"],
        "dtype": types[0],
        "out_dtype": types[-1],
        "precision": TF32 if row["types"].lower() == TF32 else allowed_precision(call, "compute_type"),
        "layout": row_major_layout(sizes["trans_a"], sizes["trans_b"]),
        "lda": sizes["ldb"],
        "ldb": sizes["lda"],
        "ldc": sizes["ldc"],
        "bias": 1 if has_bias else None,
        "scale_a": scale,
        "scale_b": scale,
        "alpha": call.real("alpha", 1),
        "beta": call.real("beta", 0),
        "activation": call.choice("activation", _ACTIVATIONS, "none"),
    }
    if has_bias and sizes["bias"]:
        keys["bias_dtype"] = bias_type(_dtype(sizes["bias"]), types[0], types[-1], call.notes)
    if sizes["batch"] and "stride_a" in call:
        keys |= {f"stride_{ours}": call.integer(f"stride_{theirs}", 0) for ours, theirs in ("ab", "ba", "cc")}
    return [call.call("gemm", keys, _REPEATED)]


def _dtype(name: str) -> str:
    if name not in _TYPES:
        raise UnsupportedError(f"the type {name[:40]} is not supported")
    return _TYPES[name]
