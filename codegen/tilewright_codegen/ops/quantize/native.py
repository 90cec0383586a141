"""The keys and fields of the quantisation's C side."""

from ..native import NativeSide, names

_ARRAYS = ("x", "out", "scales")

NATIVE = NativeSide(
    keys=("m", "k", "align", *names("{}_strides", _ARRAYS), *names("align_{}", _ARRAYS[:2])),
    fields=("m", "k", *names("{}_stride_{}", _ARRAYS, "mk"), *names("{}_align", _ARRAYS[:2])),
    operand_axes={},
)
