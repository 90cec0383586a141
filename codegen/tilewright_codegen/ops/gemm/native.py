"""The keys and fields of the matrix product's C side."""

from tilewright.ops.block_scales import NO_BLOCK_SCALES

from ..native import NativeSide, names

NATIVE = NativeSide(
    keys=(
        *("m", "n", "k", "batch", "layout", "align", "alpha", "beta", "scale_a", "scale_b"),
        *names("{}{}", ("ld", "inc", "stride_", "align_"), "abc"),
        *("parts", "b1_strides", "b2_strides", "gating", "scale_a_strides", "scale_b_strides"),
    ),
    fields=(
        *("m", "n", "k", "batch", "scale_a_kind", "scale_b_kind", "parts"),
        *names("a_stride_{}", ("batch", "m", "k")),
        *names("b_stride_{}", ("batch", "k", "n")),
        *names("out_stride_{}", ("batch", "m", "n")),
        *names("{}_stride_{}", ("b1", "b2"), ("batch", "k", "n")),
        *names("{}_align", ("a", "b", "out")),
        *names("{}_columns", ("b", "b1", "b2")),
        *NO_BLOCK_SCALES,
    ),
    operand_axes={"batch": 0, "m": 1, "n": 2},
)
