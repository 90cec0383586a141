"""MIOpenDriver command lines: its convolutions in every direction, and its GEMM."""

import re
from typing import Any

from . import shell
from .calls import Call, MalformedError, Source, UnsupportedError
from .conv_layouts import layout_keys
from .fields import Fields, names

# A script may hold the program in a variable, and some lists start with the operation.
COMMAND = re.compile(
    r"(?:\bMIOpenDriver(?:\.exe)?\}?[\"']?\s+(?=\w)"
    r"|(?<!\S)(?=(?:conv|gemm)\w{0,20}\s+(?:\"?\$\S{1,80}\s+)?-))(?P<operation>\w+)",
    re.IGNORECASE,
)

_TYPES = {"": "f32", "fp16": "f16", "bfp16": "bf16", "int8": "i8"}
# Each flag's letter and long name.
_CONV_FLAGS = """
    n=batchsize c=in_channels k=out_channels H=in_h W=in_w !=in_d y=fil_h x=fil_w @=fil_d p=pad_h q=pad_w $=pad_d
    u=conv_stride_h v=conv_stride_w #=conv_stride_d l=dilation_h j=dilation_w ^=dilation_d g=group_count m=mode
    Y=trans_output_pad_h X=trans_output_pad_w %=trans_output_pad_d z=pad_mode F=forw _=spatial_dim I=in_layout
    f=fil_layout O=out_layout b=bias Z=tensor_vect L=vector_length U=in_cast_type R=wei_cast_type T=out_cast_type
    r=pad_val
"""
_GEMM_FLAGS = "m=a_h k=a_w n=b_w u=transA v=transB b=batch_count C=isColMajor A=alpha B=beta F=forw"
_RUN_FLAGS = """
    t=time i=iter V=verify w=wall s=search S=solution P=printconv o=dump_output C=verification_cache G=gpualloc
    D=dout_data d=in_data e=weights a=in_bias N=init_output_nan &=tuning_policy ~=gpubuffer_check J=use_hip_graph
    Q=use_hip_graph M=math_type
"""
# Each is read where it acts: the depth in 3-D, say.
_IDLE = """
    in_d fil_d pad_d conv_stride_d dilation_d trans_output_pad_d trans_output_pad_h trans_output_pad_w pad_mode forw
"""
_HARMLESS = names(re.sub(r"\S=", "", _RUN_FLAGS) + _IDLE)
# The flags of a convolution as the library logs them, in its order.
_AS_LOGGED = re.compile(
    r"-n \d+ -c \d+ (--in_d \d+ )?-H \d+ -W \d+ -k \d+ .*-l \d+ -j \d+ .*-m trans -g \d+ -F \d -t 1\b"
)
_LAYOUTS = {"nchw": "nchw", "ncdhw": "nchw", "nhwc": "nhwc", "ndhwc": "nhwc"}
_DIRECTIONS = {1: "forward", 2: "backward_data", 4: "backward_weight"}
# With no bias, a transposed convolution's forward pass is the data gradient of the opposite convolution.
_OPPOSITE_DIRECTIONS = {1: "backward_data", 2: "forward", 4: "backward_weight"}


def read_command(command: re.Match[str], arguments: str, source: Source) -> list[Call]:
    """Reads the operation's word, such as convfp16, and the arguments after it."""
    operation = command[1]
    parts = re.fullmatch(r"(conv|gemm)(\w*)", operation.lower())
    if not parts:
        raise UnsupportedError(f"MIOpen's {operation[:40]} is not a GEMM or a convolution")
    if parts[2] not in _TYPES:
        raise UnsupportedError(f"the type of {operation[:40]} is not supported")
    flags, read = _OPERATIONS[parts[1]]
    words = shell.words(arguments)
    prefix = command.string[: command.start()]
    logged = "Command [" in prefix or bool(_AS_LOGGED.match(" ".join(words)))
    return read(_fields(words, flags, source), _TYPES[parts[2]], logged)


def _fields(words: list[str], long_names: dict[str, str], source: Source) -> Fields:
    """Every flag takes one value, and of a single-dash flag only the first letter counts."""
    values, notes = {}, []
    remaining = iter(words)
    for flag in remaining:
        if shell.VARIABLE.fullmatch(flag):
            notes.append(shell.variable_note(flag))
            continue
        value = next(remaining, None)
        if len(flag) < 2 or flag[0] != "-" or "=" in flag or value is None:
            raise MalformedError(f"expected a flag and its value at {flag[:40]!r}")
        values[flag[2:].lower() if flag[1] == "-" else long_names.get(flag[1], flag[1])] = value
    fields = Fields(values.items(), source)
    fields.notes += notes
    return fields


def _gemm(fields: Fields, dtype: str, _logged: bool) -> list[Call]:
    column_major = fields.switch("isColMajor")
    transposed = (fields.switch("transA"), fields.switch("transB"), False)
    keys = {
        "m": fields.integer("a_h", 256),
        "n": fields.integer("b_w", 256),
        "k": fields.integer("a_w", 256),
        "batch": fields.integer("batch_count", 1),
        "dtype": dtype,
        "layout": "".join("r" if flag == column_major else "c" for flag in transposed),
        "alpha": fields.real("alpha", 1),
        "beta": fields.real("beta", 0),
    }
    return [fields.call("gemm", keys, _HARMLESS)]


def _convolutions(fields: Fields, dtype: str, logged: bool) -> list[Call]:
    _refuse_other_formats(fields)
    mode, wanted = fields.text("mode", "conv"), fields.integer("forw", 0)
    if mode not in ("conv", "trans") or not 0 <= wanted <= 7:
        raise MalformedError("mode must be conv or trans, and forw 0 to 7")
    transposed = mode == "trans"
    sizes = _sizes(fields, transposed, logged)
    x, w, y = (fields.choice(f"{tensor}_layout", _LAYOUTS, "nchw") for tensor in ("in", "fil", "out"))
    wanted, bias, calls = wanted or 7, 1 if fields.switch("bias") else None, []
    if transposed and bias and wanted & 1:
        keys = sizes | layout_keys(sizes, x, w, y, "conv_transpose") | {"dtype": dtype, "bias": bias}
        calls.append(fields.call("conv_transpose", keys, _HARMLESS))
        wanted -= 1
    if transposed:
        sizes, x, y = _opposite(sizes), y, x
    for bit, direction in (_OPPOSITE_DIRECTIONS if transposed else _DIRECTIONS).items():
        if wanted & bit:
            keys = sizes | layout_keys(sizes, x, w, y) | {"dtype": dtype, "direction": direction}
            calls.append(fields.call("conv", keys | {"bias": bias if bit == 1 else None}, _HARMLESS))
    return calls


def _opposite(sizes: dict[str, Any]) -> dict[str, Any]:
    """The convolution whose data gradient this transposed one is."""
    axes = zip(*(sizes[key] for key in ("image", "filter", "pad", "stride", "dilation", "output_padding")), strict=True)
    image = [s * (size - 1) + d * (f - 1) + 1 - 2 * p + e for size, f, p, s, d, e in axes]
    return sizes | {"c": sizes["k"], "k": sizes["c"], "image": image, "output_padding": None}


def _sizes(fields: Fields, transposed: bool, logged: bool) -> dict[str, Any]:
    axes = {2: "hw", 3: "dhw"}.get(fields.integer("spatial_dim", 2))
    if axes is None:
        raise MalformedError("spatial_dim must be 2 or 3")

    def each_axis(flag: str, default: int) -> list[int]:
        return [fields.integer(f"{flag}_{axis}", default) for axis in axes]

    image, taps, pad = each_axis("in", 32), each_axis("fil", 3), each_axis("pad", 0)
    stride, dilation = each_axis("conv_stride", 1), each_axis("dilation", 1)
    if min(stride) < 1:
        raise MalformedError(f"a stride is {min(stride)}; it must be at least 1")
    c, k = fields.integer("in_channels", 3), fields.integer("out_channels", 32)
    groups = max(fields.integer("group_count", 1), 1)
    extra = None
    if transposed:
        # The driver takes -k over all groups, and refuses one that they do not divide.
        if groups > 1 and (logged or k % groups):
            fields.notes.append("read -k of a grouped -m trans line as one group's channels, as MIOpen logs it")
            k *= groups
        extra = each_axis("trans_output_pad", 0)
        if any(not 0 <= e < s for e, s in zip(extra, stride, strict=True)):
            raise MalformedError("trans_output_pad must be below the stride")
    elif set(dilation) == {1} or set(taps) == {1}:
        pad = _padding(fields.text("pad_mode", "default"), pad, image, taps, stride)
    window = {"image": image, "filter": taps, "stride": stride, "pad": pad, "dilation": dilation}
    return {"n": fields.integer("batchsize", 100), "c": c, "k": k, "groups": groups, **window, "output_padding": extra}


def _refuse_other_formats(fields: Fields) -> None:
    if fields.integer("tensor_vect", 0) or fields.integer("vector_length", 1) != 1:
        raise UnsupportedError("channel-vectorised layouts are not supported")
    if fields.real("pad_val", 0):
        raise UnsupportedError("padding with a value other than zero is not supported")
    if any(fields.text(f"{tensor}_cast_type", "-1") != "-1" for tensor in ("in", "wei", "out")):
        raise UnsupportedError("cast types are not supported")


def _padding(mode: str, pad: list[int], image: list[int], taps: list[int], stride: list[int]) -> list[int]:
    if mode == "default":
        return pad
    if mode == "valid":
        return [0] * len(pad)
    if mode == "same":  # MIOpen drops the odd element, where TensorFlow pads one end more
        sizes = zip(image, taps, stride, strict=True)
        return [max(f - (size % s or s), 0) // 2 for size, f, s in sizes]
    raise MalformedError(f"pad_mode is {mode[:40]!r}; write default, same or valid")


def _long_names(flags: str) -> dict[str, str]:
    return {pair[0]: pair[2:].lower() for pair in f"{_RUN_FLAGS} {flags}".split()}


_OPERATIONS = {"gemm": (_long_names(_GEMM_FLAGS), _gemm), "conv": (_long_names(_CONV_FLAGS), _convolutions)}
