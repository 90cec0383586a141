"""Composable Kernel's ckProfiler, whose arguments are known by their positions. Its matrices are row-major."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

from tilewright.dtypes import TF32

from . import shell
from .calls import Call, MalformedError, Source, UnsupportedError
from .conv_layouts import layout_keys
from .element_types import unqualified_fp8
from .fields import Fields, names

# Without the program's name, an operation is known by the numbers after it.
COMMAND = re.compile(
    r"(?:\bckProfiler(?:\.exe)?\}?[\"']?\s+(?=\w)"
    r"|(?<!\S)(?=(?:grouped_|batched_)?(?:gemm|conv)\w{0,40}(?:\s+-?\d+){12}))(?P<operation>\w+)",
    re.IGNORECASE,
)

_RUN = "verify init log time"
_HARMLESS = names(f"{_RUN} index_type split_k stream_k grid warm_up iterations rotating")
_INSTANCE_FLAGS = re.compile(r"--instance\s+\S+|--list-instances")
_WINDOW = ("filter", "image", "stride", "dilation", "pad", "pad_end")
_GEMM_LAYOUTS = {"0": "rrr", "1": "rcr", "2": "crr", "3": "ccr"}

Keys = dict[str, object]
#: For each code, the type of the inputs and of the output.
Types = Mapping[str, tuple[str, str]]


@dataclass(frozen=True)
class _Operation:
    """`forms` has the names of the arguments, for each list that some release takes."""

    forms: list[str]
    types: Types
    read: Callable[[Fields], tuple[str, Keys]]


def read_command(command: re.Match[str], arguments: str, source: Source) -> list[Call]:
    name = command[1].lower()
    if name not in _OPERATIONS:
        raise UnsupportedError(f"ckProfiler's {name[:40]} is not a plain GEMM or convolution")
    operation = _OPERATIONS[name]
    words, notes = shell.words(_INSTANCE_FLAGS.sub("", arguments)), []
    while words and shell.VARIABLE.fullmatch(words[-1]):  # the last is taken for extras, unless the form needs it
        if _named(words, operation.forms) and not _named(words[:-1], operation.forms):
            break
        notes.append(shell.variable_note(words.pop()))
    if not (pairs := _named(words, operation.forms)):
        raise MalformedError(f"ckProfiler's {name} does not take these {len(words)} arguments")
    fields = Fields(pairs, source)
    fields.notes += notes
    dtype, out_dtype = fields.choice("data type", operation.types, "")
    if dtype == "f8e4m3":
        dtype = unqualified_fp8(fields)
    op, keys = operation.read(fields)
    if dtype == TF32:
        dtype, out_dtype, keys["precision"] = "f32", "f32", TF32
    return [fields.call(op, keys | {"dtype": dtype, "out_dtype": out_dtype}, _HARMLESS)]


def _named(words: list[str], forms: list[str]) -> list[tuple[str, str]]:
    """The words with their names, by the form that fits. `window` stands for a number for each key and axis."""
    for form in forms:
        for rank in (1, 2, 3):
            window = " ".join(f"{key}_{axis}" for key in _WINDOW for axis in range(rank))
            positions = form.replace("window", window).split()
            if len(positions) == len(words):
                pairs = list(zip(positions, words, strict=True))
                if "window" not in form or dict(pairs).get("rank", "2") == str(rank):
                    return pairs
    return []


def _gemm(fields: Fields) -> tuple[str, Keys]:
    keys: Keys = {size: fields.integer(size, 1) for size in ("m", "n", "k", "batch")}
    keys["layout"] = fields.choice("layout", _GEMM_LAYOUTS, "")
    # A negative number asks for the dense value, and so does a leading dimension of 0.
    keys |= {key: value for key in ("lda", "ldb", "ldc") if (value := fields.integer(key, -1)) > 0}
    keys |= {key: value for key in ("stride_a", "stride_b", "stride_c") if (value := fields.integer(key, -1)) >= 0}
    return "gemm", keys


def _gemm_fastgelu(fields: Fields) -> tuple[str, Keys]:
    op, keys = _gemm(fields)
    return op, keys | {"activation": "gelu_tanh"}


def _gemm_bilinear(fields: Fields) -> tuple[str, Keys]:
    op, keys = _gemm(fields)
    beta, added = fields.real("beta", 0), fields.integer("ldd", -1)
    if beta and (keys["n"] if added < 0 else added) != keys.get("ldc", keys["n"]):
        raise UnsupportedError("beta adds a D that does not lie as the output does")
    return op, keys | {"alpha": fields.real("alpha", 1), "beta": beta}


def _gemm_multiply_multiply(fields: Fields) -> tuple[str, Keys]:
    op, keys = _gemm(fields)
    if fields.integer("ldd0", 0) or fields.integer("ldd1", 0):
        raise UnsupportedError("StrideD0 or StrideD1 is not 0, so the scales are whole matrices")
    return op, keys | {"scale_a": "vector", "scale_b": "vector"}


def _conv(direction: str, layouts: Mapping[str, tuple[str, str, str]], fields: Fields) -> tuple[str, Keys]:
    """The channels are those of one group."""
    groups, axes = fields.integer("g", 1), range(fields.integer("rank", 2))
    sizes: Keys = {"n": fields.integer("n", 1), "groups": groups}
    sizes |= {key: groups * fields.integer(key, 1) for key in "ck"}
    sizes |= {key: [fields.integer(f"{key}_{axis}", 1) for axis in axes] for key in _WINDOW}
    if "layout" in fields:
        x, w, y = fields.choice("layout", layouts, "")
    else:
        x, w, y = (fields.choice(f"{tensor}_layout", {"0": "nchw", "1": "nhwc"}, "") for tensor in ("in", "wei", "out"))
    if x == "gnhwc" and groups == 1:
        x = w = y = "nhwc"
    return "conv", sizes | layout_keys(sizes, x, w, y) | {"direction": direction}


def _codes(*meanings: str | None) -> dict[str, tuple[str, str]]:
    """Each is `input` or `input>output`, or None for types that no problem has."""
    split = {str(code): meaning.split(">") for code, meaning in enumerate(meanings) if meaning}
    return {code: (types[0], types[-1]) for code, types in split.items()}


def _with_tails(form: str, *tails: str) -> list[str]:
    return [f"{form} {tail}" for tail in ("", *tails)]


_PLAIN = ("f32", "f16", "bf16", "i8")
_UNIVERSAL = _codes(*_PLAIN, None, None, None, "f8e4m3>bf16")
_MATRICES = f"data_type layout {_RUN} m n k lda ldb"
_BATCHES = f"{_MATRICES} ldc stride_a stride_b stride_c batch"
_TIMING = "warm_up iterations rotating"
_GROUPED = f"data_type layout {_RUN} rank g n k c window"
_NCHW, _NHWC, _GNHWC = ((layout,) * 3 for layout in ("nchw", "nhwc", "gnhwc"))
_GROUPED_LAYOUTS = {"0": _GNHWC, "1": _NHWC, "2": ("nchw", "nhwc", "nchw"), "3": _NCHW}
_WEIGHT_LAYOUTS = {str(int(code) + 1): layouts for code, layouts in _GROUPED_LAYOUTS.items()}
_UNGROUPED_LAYOUTS = {"0": _NCHW, "1": _NHWC}
_OLD_CONV = f"data_type in_layout wei_layout out_layout {_RUN} n k c window"

_OPERATIONS = {
    "gemm": _Operation(_with_tails(f"{_MATRICES} ldc", "split_k", "warm_up iterations"), _codes(*_PLAIN), _gemm),
    "gemm_splitk": _Operation(_with_tails(f"{_MATRICES} ldc split_k", "warm_up iterations"), _codes(*_PLAIN), _gemm),
    "gemm_streamk": _Operation(_with_tails(f"{_MATRICES} ldc", "stream_k"), _codes(*_PLAIN), _gemm),
    "gemm_universal": _Operation(_with_tails(f"{_MATRICES} ldc split_k", _TIMING), _UNIVERSAL, _gemm),
    "gemm_universal_reduce": _Operation(_with_tails(f"{_MATRICES} ldc split_k", _TIMING), _codes(*_PLAIN), _gemm),
    "gemm_universal_streamk": _Operation(_with_tails(f"{_MATRICES} ldc stream_k grid", _TIMING), _UNIVERSAL, _gemm),
    "gemm_fastgelu": _Operation([f"{_MATRICES} ldc"], _codes(*_PLAIN), _gemm_fastgelu),
    "gemm_bilinear": _Operation([f"{_MATRICES} ldd ldc alpha beta"], _codes(*_PLAIN), _gemm_bilinear),
    "gemm_multiply_multiply": _Operation(
        _with_tails(f"{_MATRICES} ldd0 ldd1 ldc", f"split_k {_TIMING}"),
        {"7": ("f8e4m3", "bf16"), "8": ("i8", "bf16")},
        _gemm_multiply_multiply,
    ),
    "batched_gemm": _Operation([_BATCHES], _codes(*_PLAIN), _gemm),
    "gemm_universal_batched": _Operation(
        _with_tails(f"{_BATCHES} split_k", _TIMING), _codes("bf16", "f8e4m3>bf16"), _gemm
    ),
    "conv_fwd": _Operation([_GROUPED, _OLD_CONV], _codes(*_PLAIN), partial(_conv, "forward", _UNGROUPED_LAYOUTS)),
    "conv_bwd_data": _Operation([_GROUPED], _codes(*_PLAIN), partial(_conv, "backward_data", _UNGROUPED_LAYOUTS)),
    "grouped_conv_fwd": _Operation(
        [_GROUPED.replace("layout", "layout index_type"), _GROUPED],
        _codes(*_PLAIN, None, None, None, None, TF32),
        partial(_conv, "forward", _GROUPED_LAYOUTS),
    ),
    "grouped_conv_bwd_data": _Operation(
        _with_tails(_GROUPED, "split_k"),
        _codes("f32", "f16", "bf16", TF32),
        partial(_conv, "backward_data", _GROUPED_LAYOUTS),
    ),
    "grouped_conv_bwd_weight": _Operation(
        [f"{_GROUPED} split_k"],
        _codes("f32", "f16", "bf16>f32", None, "i8", "bf16", TF32),
        partial(_conv, "backward_weight", _WEIGHT_LAYOUTS),
    ),
}
