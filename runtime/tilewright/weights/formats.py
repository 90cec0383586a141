"""The formats of checkpoints, a record each. A reader says only where a format keeps its codes, scales and zeros."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from ..errors import ArgumentError
from .codes import CODES, WORD_BITS, Array, Code
from .packing import Quantised, joined_rows, split_words
from .tensors import INDICES, REALS, WORDS, Tensors

_INTEGERS = CODES["u4"], CODES["u8"]
_MX_BLOCK = 32
_FP8_BLOCK = 128


class Format(NamedTuple):
    """The first of the `required` tensors holds the codes. It has `rank` axes, or one more for experts."""

    read: Callable[[Tensors], Quantised]
    required: tuple[str, ...]
    optional: tuple[str, ...] = ()
    rank: int = 2


def _gptq(tensors: Tensors, *, zero_offset: int) -> Quantised:
    rows, n = tensors.shape("qweight", "k / 8", "n")
    count, width = tensors.shape("qzeros", "groups", "n / 8")
    code = _integer_code(n, width)
    if code is None:
        wanted = " or ".join(
            f"{(*tensors.leading, count, -(-n // each.per_word))} for {each.bits} bits" for each in _INTEGERS
        )
        raise tensors.misshapen("qzeros", wanted)
    k, groups = rows * code.per_word, None
    if "g_idx" in tensors:
        groups = tensors.take("g_idx", INDICES, *((k - short,) for short in range(code.per_word)), shared=True)
        k = len(groups)
    group, scales = _scales_by_group(tensors, k, n)
    zeros = split_words(tensors.take("qzeros", WORDS, (len(scales), width)), code.bits, 1)[:, :n] + zero_offset
    words = tensors.take("qweight", WORDS, (rows, n))
    return Quantised(code, k, group, words, scales, zeros, _checked_groups(tensors, "g_idx", groups, group))


def _awq(tensors: Tensors) -> Quantised:
    code, (k, width) = CODES["u4"], tensors.shape("qweight", "k", "n / 8")
    group, scales = _scales_by_group(tensors, k, width * code.per_word)
    # AWQ pairs its columns in a word just as the repacked form pairs rows.
    codes = split_words(tensors.take("qweight", WORDS, (k, width)), code.bits, 1, code.shifts)
    zeros = split_words(tensors.take("qzeros", WORDS, (len(scales), width)), code.bits, 1, code.shifts)
    return Quantised(code, k, group, joined_rows(codes, code.bits), scales, zeros)


def _compressed_tensors(tensors: Tensors) -> Quantised:
    """Codes and zeros are stored with the usual zero added, which leaves their difference as it was."""
    sizes = tensors.take("weight_shape", INDICES, (2,), (2 + len(tensors.leading),), shared=True).tolist()
    n, k = sizes[-2:]
    if min(n, k) < 1:
        raise ArgumentError(f"{tensors.format}: weight_shape holds {sizes}, where n and k are needed")
    code = _integer_code(k, tensors.shape("weight_packed", "n", "k / 8")[1]) or _INTEGERS[0]
    words = tensors.take("weight_packed", WORDS, (n, -(-k // code.per_word))).T
    if tensors.arrays["weight_scale"].ndim < 2 + len(tensors.leading):
        group, scales = k, _scales_by_output(tensors, n)
    else:
        count = tensors.shape("weight_scale", "n", "groups")[1]
        group = tensors.group_size("weight_scale", k, count, n, axis=1)
        scales = tensors.take("weight_scale", REALS, (n, count)).T
    zeros = groups = None
    if "weight_zero_point" in tensors:
        packed = tensors.take("weight_zero_point", WORDS, (-(-n // code.per_word), len(scales)))
        zeros = split_words(packed, code.bits, 0)[:n].T
    if "weight_g_idx" in tensors:
        groups = tensors.take("weight_g_idx", INDICES, (k,), shared=True)
        groups = None if (groups == -1).all() else groups  # as it is before calibration sets it
    return Quantised(code, k, group, words, scales, zeros, _checked_groups(tensors, "weight_g_idx", groups, group))


def _mxfp4(tensors: Tensors) -> Quantised:
    n, count, _ = tensors.shape("blocks", "n", "k / 32", "16")
    blocks = tensors.take("blocks", ("uint8", "float4_e2m1fn_x2"), (n, count, _MX_BLOCK // 2))
    scales = tensors.take("scales", ("uint8", "float8_e8m0fnu"), (n, count))
    return Quantised(CODES["f4e2m1"], count * _MX_BLOCK, _MX_BLOCK, _words_of(blocks.reshape(n, -1)), scales.T)


def _fp8_block(tensors: Tensors) -> Quantised:
    n, k = tensors.shape("weight", "n", "k")
    words = _words_of(tensors.take("weight", ("float8_e4m3fn",), (n, k)))
    scales = tensors.take("weight_scale_inv", REALS, (-(-n // _FP8_BLOCK), -(-k // _FP8_BLOCK)))
    return Quantised(CODES["f8e4m3"], k, _FP8_BLOCK, words, scales.repeat(_FP8_BLOCK, 0)[:n].T)


def _bytes_by_output(tensors: Tensors, *, code: Code, dtype: str) -> Quantised:
    n, k = tensors.shape("weight", "n", "k")
    codes = tensors.take("weight", (dtype,), (n, k)).view(np.uint8) ^ code.usual_zero
    return Quantised(code, k, k, _words_of(codes), _scales_by_output(tensors, n))


def _integer_code(count: int, words: int) -> Code | None:
    return next((each for each in _INTEGERS if -(-count // each.per_word) == words), None)


def _scales_by_group(tensors: Tensors, k: int, n: int) -> tuple[int, Array]:
    count = tensors.shape("scales", "groups", "n")[0]
    return tensors.group_size("scales", k, count, n, axis=0), tensors.take("scales", REALS, (count, n))


def _scales_by_output(tensors: Tensors, n: int) -> Array:
    """Or one for them all."""
    scales = tensors.take("weight_scale", REALS, (n, 1), (n,), (1, 1), (1,), ())
    return np.broadcast_to(scales.reshape(1, -1), (1, n))


def _checked_groups(tensors: Tensors, name: str, groups: Array | None, size: int) -> Array | None:
    if groups is not None and not np.array_equal(np.sort(groups), np.arange(len(groups)) // size):
        count = -(-len(groups) // size)
        raise ArgumentError(
            f"{tensors.format}: {name} must name each of the groups 0 to {count - 1} for {size} rows, as the scales' "
            "shape says; only the last group may be shorter"
        )
    return groups


def _words_of(rows: Array) -> Array:
    """Rows of bytes along k, as columns of words."""
    padded = np.pad(rows, ((0, 0), (0, -rows.shape[1] % (WORD_BITS // 8))))
    return np.ascontiguousarray(padded).view("<u4").T


_GPTQ_TENSORS = ("qweight", "qzeros", "scales")

FORMATS = {
    "gptq": Format(partial(_gptq, zero_offset=1), _GPTQ_TENSORS, ("g_idx",)),
    "gptq_v2": Format(partial(_gptq, zero_offset=0), _GPTQ_TENSORS, ("g_idx",)),
    "awq": Format(_awq, _GPTQ_TENSORS),
    "compressed_tensors": Format(
        _compressed_tensors, ("weight_packed", "weight_scale", "weight_shape"), ("weight_zero_point", "weight_g_idx")
    ),
    "mxfp4": Format(_mxfp4, ("blocks", "scales"), rank=3),
    "fp8_block": Format(_fp8_block, ("weight", "weight_scale_inv")),
    "fp8": Format(partial(_bytes_by_output, code=CODES["f8e4m3"], dtype="float8_e4m3fn"), ("weight", "weight_scale")),
    "int8": Format(partial(_bytes_by_output, code=CODES["u8"], dtype="int8"), ("weight", "weight_scale")),
}
