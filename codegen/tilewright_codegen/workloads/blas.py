"""rocBLAS and hipBLASLt: the command lines of their benches, their YAML profiles, and their tables of results.

BLAS is column-major. Its D = op(A) op(B) is our row-major D' = op(B)' op(A)' over the same bytes,
so m swaps with n and everything about A swaps with B.
"""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from tilewright.dtypes import DTYPES, TF32
from tilewright.problems import ACTIVATIONS, Operand

from . import element_types, shell
from .calls import Call, MalformedError, Source, UnsupportedError
from .element_types import allowed_precision, bias_type, operand_types, read_type
from .fields import Fields, names, plain

# A script may hold the program in a variable; then the flags show which it is.
COMMAND = re.compile(
    r"(?P<program>\b(?:rocblas|hipblaslt)-bench)(?:\.exe)?[\"']?(?=\s+[-$\"])"
    rf"|(?P<variable>{shell.VARIABLE.pattern})[\"']?"
    r"(?=\s+-)(?=.{0,1000}?\s(?:(?:-f|--function)[\s=]+(?:\w*gemm|matmul)|--trans(?:pose)?[AB][\s=]+[NTC]\b))",
    re.IGNORECASE,
)
TRACE = re.compile(r"\brocblas_\w*gemm\w*,[NTC],")
SYNONYMS = element_types.SYNONYMS | {
    **dict.fromkeys(("f", "rocblasfunction"), "function"),
    **dict.fromkeys(("b", "batch"), "batchcount"),
    **dict.fromkeys(("count", "calls"), "callcount"),
    **{f"size{size}": size for size in "mnk"},
    **{f"transpose{operand}": f"trans{operand}" for operand in "ab"},
    "r": "precision",
    "bias": "biasvector",
    "biasdtype": "biastype",
}

_FUNCTION = re.compile(r"(?:rocblas_)?([hsdcz]?)gemm(_strided)?(_batched)?(_ex3?)?(?:_64)?")
_HIPBLASLT_ONLY = re.compile(r"matmul|--trans[AB]\b|--api_method")
_ACTIVATIONS = {"none": None, "relu": "relu", "gelu": "gelu_tanh", "swish": "silu", "silu": "silu"}
_ACTIVATIONS |= {name: name for name in ACTIVATIONS if name not in _ACTIVATIONS}
# Older releases log a bare switch, then came letters, then numbers.
_SCALES = {
    **dict.fromkeys(("0", "false", "none")),
    **dict.fromkeys(("1", "true", "s", "scalar"), "scalar"),
    **dict.fromkeys(("2", "v", "vector"), "vector"),
    **dict.fromkeys(("3", "4", "5", "6", "7", "8", "1001"), "block"),  # of 32 or 16, with a scale of one byte
}
#: The modes with a power of two for each 32 of k. The second is shuffled beforehand.
_MX_MODES = ("3", "1001")
_REFUSED = {
    "grouped_gemm": "a group of products",
    "gradient": "a gradient's epilogue",
    "use_e": "a second output",
    "scaleAlpha_vector": "a vector of alphas",
    "scaleD": "a scale on the output",
    "amaxD": "the output's largest value",
    "amaxScaleA": "a scale worked out from A",
    "amaxScaleB": "a scale worked out from B",
    "swizzleA": "an A in hipBLASLt's own order",
    "swizzleB": "a B in hipBLASLt's own order",
    "alphai": "a complex alpha",
    "betai": "a complex beta",
    "alpha_stride": "an alpha for each matrix",
    "beta_stride": "a beta for each matrix",
}
_HOW_IT_RUNS = """
    i j v t z iters cold_iters hot_iters verify test norm_check unit_check allclose_check ulp timing initialization init
    algo algo_method solution_index solution_name kernel_name requested_solution requested_solution_num flags splitk wgm
    atomics_allowed atomics_not_allowed atomics_mode api api_method fortran use_hipblaslt use_user_args use_ext
    use_ext_setproblem workspace user_allocated_workspace rotating rotating_buffer flush flush_batch_count
    flush_memory_size device parallel_devices HMM use_gpu_timer print_kernel_info print_solution_found dump_matrix
    log_function_name log_datatype function_filter name_filter name category skip_slow_solution_ratio sm_count_target
    cotenant_cus cotenant_max_occupancy streamk_tile_scheduling hybrid_assignment_policy uniform_summation_order
    device_scalar_alpha c_equal_d adaptive adaptive_warmup_time adaptive_sample_time adaptive_measure_time
    adaptive_max_measure_time adaptive_min_iters adaptive_max_iters adaptive_noise_threshold
    adaptive_stability_threshold adaptive_stability_window adaptive_stability_interval
"""
_RESULTS = """
    us rocblas_Gflops rocblas_GB/s hipblaslt_Gflops hipblaslt_GB/s CPU_Gflops CPU_us norm_error gcnArchName CUs
"""
# Sums here are always at least as exact as these ask. They are read only for whether they allow TF32.
_PRECISION_OF_SUMS = "compute_type composite_compute_type scale_type math_mode"
# Each is read where it acts: a bias's type, say, is logged without a bias too.
_IDLE = """
    batch_count batch_mode any_stride outofplace ldc ldd lde stride_a stride_b stride_c stride_d stride_e c_type scaleC
    bias_type bias_source bias_stride aux_type activation_arg1 activation_arg2 int4_encoding
    scaleABlockRowSize scaleABlockColSize scaleBBlockRowSize scaleBBlockColSize
"""
_HARMLESS = names(_HOW_IT_RUNS + _RESULTS + _PRECISION_OF_SUMS + " " + _IDLE)


@dataclass(frozen=True)
class _Program:
    """What a program assumes where its line is silent, and what it changes."""

    precision: str | None = None
    leading_dimension: int = 0
    batch_stride: int | None = None
    raises_input_strides: bool = False


def row_major_layout(trans_a: str, trans_b: str) -> str:
    """Our layout for a BLAS call's transposes."""
    for letter in (trans_a, trans_b):
        if letter not in ("n", "t", "c"):
            raise MalformedError(f"a transpose is {letter[:40]!r}; write N, T or C")
    return "".join("r" if letter == "n" else "c" for letter in (trans_b, trans_a)) + "r"


def read_command(command: re.Match[str], arguments: str, source: Source) -> list[Call]:
    """Reads the arguments that follow rocblas-bench or hipblaslt-bench."""
    values, notes = shell.flags(arguments)
    pairs = {SYNONYMS.get(plain(name), plain(name)): (name, value) for name, value in values.items()}  # the last wins
    fields = Fields(pairs.values(), source, SYNONYMS)
    program = command["program"] or ("hipblaslt-bench" if _HIPBLASLT_ONLY.search(arguments) else "rocblas-bench")
    if command["variable"]:
        notes.append(f"took the variable {command['variable']} for {program}")
    fields.notes += notes
    if not any(name in fields for name in ("function", "m", "n", "k")):
        raise UnsupportedError(f"this {program} line names no function or size; for --yaml, give that file")
    if program.lower() == "rocblas-bench":
        return [_gemm(fields, _Program("f32", leading_dimension=128, batch_stride=16384))]
    return [_gemm(fields, _hipblaslt(fields, logged=all(f"stride_{operand}" in fields for operand in "abcd")))]


def read_record(pairs: Iterable[tuple[str, str]], source: Source) -> Call:
    """Reads one map of a YAML profile."""
    fields = Fields(pairs, source, SYNONYMS)
    return _recorded(
        fields, _hipblaslt(fields, logged=True) if fields.text("function") == "matmul" else _Program("f32")
    )


def read_row(fields: Fields) -> Call:
    """Reads one row of a table with a transA column."""
    return _recorded(fields, _Program())


def _hipblaslt(fields: Fields, *, logged: bool) -> _Program:
    """The library logs the strides of a real call. The bench raises typed ones, and no real batch has stride_d 0."""
    real = logged and fields.integer("stride_d", 1) != 0
    return _Program("f16", raises_input_strides=not (real or fields.switch("any_stride")))


def _recorded(fields: Fields, program: _Program) -> Call:
    for size in "mnk":
        if size not in fields and re.search("gemm|matmul", fields.text("function", "gemm")):
            raise MalformedError(f"the record has no {size.upper()}")
    return _gemm(fields, program)


def _gemm(fields: Fields, program: _Program) -> Call:
    name = fields.text("function", "matmul")
    function = _FUNCTION.fullmatch("gemm_strided_batched_ex" if name == "matmul" else name)
    if not function:
        raise UnsupportedError(f"{name[:40]} is not a GEMM")
    letter, strided, batched, has_d = function.groups()
    if letter and not element_types.known_type(letter):
        raise UnsupportedError(f"the type {letter} is not supported")
    fields.refuse(_REFUSED)
    usual = element_types.known_type(letter) if letter else program.precision
    if fields.text("scaleA") in _MX_MODES and fields.text("a_type") in ("f4_r", "f4"):
        keys = _mxfp4_types(fields, usual)
    else:
        keys = _types(fields, usual)
        keys |= {"scale_a": _scale(fields, "scaleB", keys["dtype"]), "scale_b": _scale(fields, "scaleA", keys["dtype"])}
    keys |= _matrices(fields, program, "d" if has_d and "ldd" in fields else "c")
    if batched and (batch := fields.integer("batch_count", 1)) != 1:
        keys["batch"] = batch
        if strided and not fields.switch("batch_mode"):
            keys |= _batch_strides(fields, program, keys, "d" if has_d and "stride_d" in fields else "c")
        else:
            fields.notes.append("read a batch of separate matrices as one dense batch")
    if "weight" in keys:  # it lies in its own way, and a batch has either one or one for each
        keys |= {"layout": f"{keys['layout'][0]}rr", "ldb": None, "stride_b": None if keys.get("stride_b", 1) else 0}
    keys |= _epilogue(fields, keys)
    if keys["beta"] and has_d:
        _refuse_separate_c(fields, keys)
    return fields.call("gemm", keys | {"count": fields.integer("call_count", 1)}, _HARMLESS)


def _types(fields: Fields, usual: str | None) -> dict[str, Any]:
    precision = allowed_precision(fields, "compute_type", "math_mode", "precision", "dtype", "a_type")
    dtype, out_dtype = operand_types(fields, usual)
    for operand in "AB":
        if read_type(fields, f"compute_input_type{operand}") not in (None, dtype):
            raise UnsupportedError(f"compute_input_type{operand} rounds an input to another type first")
    if dtype == "i8" and re.search(r"pack|[13579]$", fields.text("flags")):
        raise UnsupportedError("flags asks for int8 packed in fours, which is not supported")
    if not fields.in_table:
        out_dtype = out_dtype or read_type(fields, "dtype", "precision") or usual
    is_xf32_mode = fields.text("math_mode") == "1"  # rocblas_xf32_xdl_math_op
    return {"dtype": dtype, "out_dtype": out_dtype, "precision": TF32 if is_xf32_mode else precision}


def _mxfp4_types(fields: Fields, usual: str | None) -> dict[str, Any]:
    """Their A is a layer's weight."""
    of_x, out_dtype = fields.text("b_type"), read_type(fields, "d_type", "c_type", "precision") or usual
    dtype = next((each for each in (element_types.known_type(of_x), out_dtype) if each in ("f16", "bf16")), "bf16")
    if fields.text("scaleB", "0") != "0" or element_types.known_type(of_x) != dtype:
        fields.notes.append(f"read A as an MXFP4 weight; B is not quantised here, but {dtype}")
    return {"dtype": dtype, "out_dtype": out_dtype, "weight": "f4e2m1", "group": 32}


def _scale(fields: Fields, name: str, dtype: str) -> str | None:
    if (mode := fields.text(name, "0")) not in _SCALES:
        raise UnsupportedError(f"{name} has the mode {mode[:40]}, which is not supported")
    if _SCALES[mode] == "block":
        if not DTYPES[dtype].is_fp8:
            raise UnsupportedError(f"{name} has the mode {mode}; block scales are for fp8 and MXFP4, not for {dtype}")
        fields.notes.append("hipBLASLt's block scales span 32 or 16 of k; they are read as ours, which span 128")
    return _SCALES[mode]


def _matrices(fields: Fields, program: _Program, output: str) -> dict[str, Any]:
    """The programs raise a leading dimension that is too small."""
    n, m, k = (fields.integer(size, 128) for size in "mnk")
    layout = row_major_layout(fields.text("transA", "n"), fields.text("transB", "n"))
    least = program.leading_dimension
    return {
        "m": m,
        "n": n,
        "k": k,
        "layout": layout,
        "lda": max(fields.integer("ldb", least), k if layout[0] == "r" else m),
        "ldb": max(fields.integer("lda", least), n if layout[1] == "r" else k),
        "ldc": max(fields.integer(f"ld{output}", least), n),
    }


def _batch_strides(fields: Fields, program: _Program, keys: dict[str, Any], output: str) -> dict[str, int]:
    """A stride below dense may interleave the matrices, as attention's heads do. It is raised only if they collide."""
    strides = {}
    for ours, theirs, axes, order in zip("abc", ("b", "a", output), ("mk", "kn", "mn"), keys["layout"], strict=True):
        if f"stride_{theirs}" not in fields and program.batch_stride is None:
            continue
        stride = fields.integer(f"stride_{theirs}", program.batch_stride or 0)
        lines, length = (keys[axis] for axis in (axes if order == "r" else axes[::-1]))
        leading = keys[f"ld{ours}"]
        if stride < lines * leading and (ours == "c" or program.raises_input_strides):
            batch = Operand((keys["batch"], lines, length), (stride, leading, 1), keys["dtype"])
            past_any_limit = abs(stride) + keys["batch"] * lines * leading > 2**56
            if past_any_limit or f"stride_{theirs}" not in fields or batch.overlaps_itself():
                continue
        strides[f"stride_{ours}"] = stride
    return strides


def _epilogue(fields: Fields, keys: dict[str, Any]) -> dict[str, Any]:
    found: dict[str, Any] = {"alpha": fields.real("alpha", 1), "beta": fields.real("beta", 0)}
    # PyTorch's records say `activation`, and only those of a product with a bias do.
    from_pytorch = "activation" in fields and not fields.in_table
    if fields.switch("bias_vector") or (from_pytorch and "bias_type" in fields):
        if fields.text("bias_source", "d") != "d" or ("batch" in keys and fields.integer("bias_stride", 0)):
            raise UnsupportedError("bias_source or bias_stride asks for another bias than one vector for the output")
        given = None if fields.text("bias_type") == "default" else read_type(fields, "bias_type")
        found |= {"bias": 1, "bias_dtype": bias_type(given, keys["dtype"], keys["out_dtype"], fields.notes)}
    name = "activation" if "activation" in fields else "activation_type"
    found["activation"] = fields.choice(name, _ACTIVATIONS, "none")
    if found["activation"]:
        first, second = fields.real("activation_arg1", 0), fields.real("activation_arg2", 0)
        if first not in (0, found["activation"] == "silu") or second not in (0, math.inf):
            raise UnsupportedError("activation_arg1 or activation_arg2 asks for an activation with parameters")
    return found


def _refuse_separate_c(fields: Fields, keys: dict[str, Any]) -> None:
    """Here beta multiplies the output itself, so C has to look like D."""
    fields.refuse({"scaleC": "a scale on C"})
    if read_type(fields, "c_type") not in (None, keys["out_dtype"]):
        raise UnsupportedError("beta adds a C whose c_type is not the output's")
    for name, used in (("ld", keys["m"] > 1), ("stride_", "batch" in keys)):
        c, d = f"{name}c", f"{name}d"
        if used and c in fields and d in fields and fields.integer(c, 0) != fields.integer(d, 0):
            raise UnsupportedError(f"beta adds a C that does not lie as the output does: {c} and {d} differ")
