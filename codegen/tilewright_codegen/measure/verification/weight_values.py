"""Test data for a quantised weight's buffers. With `integers`, every weight is exact in bf16 and has few digits."""

import numpy as np

from tilewright.ops.experts.problem import MATRICES
from tilewright.ops.gemm.problem import PARTS
from tilewright.weights import CODES
from tilewright.weights.storage import ORDER, SCALES, ZEROS

from ...ops.definition import Array
from ...ops.weight_reference import code_values

_ENDINGS = {part + ending: ending for part in (*PARTS, *MATRICES) for ending in ("", SCALES, ZEROS, ORDER)}
_LARGEST_WHOLE_FLOAT = 16


def weight_role(buffer: str, weight: str) -> str | None:
    """The type of codes and the buffer's ending, such as `u4 _scales`."""
    return f"{weight} {_ENDINGS[buffer]}" if weight and buffer in _ENDINGS else None


def weight_values(role: str, integers: bool, count: int, random: np.random.Generator) -> Array:
    weight, ending = role.split(" ")
    code, values = CODES[weight], code_values(weight)
    if ending == ORDER:
        return random.integers(0, 2**31, count, np.int32)  # kernels take each modulo k
    if ending == ZEROS:
        return random.integers(0, len(values), count, np.uint8).view(np.int8)
    if ending == SCALES:
        powers = random.integers(-2, 2, count) - (0 if integers else code.bits)
        if code.has_byte_scales:
            return (127 + powers).astype(np.uint8).view(np.int8)
        return (2.0**powers * (1 if integers else random.uniform(0.5, 1, count))).astype(np.float32)
    usable = np.isfinite(values)
    if integers and not code.is_integer:
        usable &= (values * 2 % 1 == 0) & (abs(values) <= _LARGEST_WHOLE_FLOAT)
    codes = random.choice(np.flatnonzero(usable).astype(np.uint32), (code.per_word, count))
    words: Array = np.bitwise_or.reduce(codes << np.array(code.shifts, np.uint32)[:, None])
    return words.view(np.int32)
