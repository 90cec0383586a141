"""The keys and fields of the C side of a layer of experts."""

from ..native import NativeSide, names

_SIZES = ("tokens", "experts", "top", "hidden", "intermediate")
_ALIGNED = ("x", "gate_up", "down", "out")

NATIVE = NativeSide(
    keys=(
        *(*_SIZES, "layout", "ids_dtype", "weights_dtype", "align", "down_bias", "down_bias_dtype", "gating"),
        *names("{}_strides", (*_ALIGNED, "ids", "weights")),
        *names("align_{}", _ALIGNED),
    ),
    fields=(
        *(*_SIZES, "id_bytes", "weights_are_f32", "down_bias_kind"),
        *names("x_stride_{}", "mk"),
        *names("{}_stride_{}", ("gate_up", "down"), ("batch", "k", "n")),
        *names("out_stride_{}", "mn"),
        *names("{}_stride_{}", ("ids", "weights"), ("m", "top")),
        *names("{}_align", _ALIGNED),
    ),
    operand_axes={"n": 0},
)
