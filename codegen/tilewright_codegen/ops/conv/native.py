"""The keys and fields of convolution's C side."""

from ..native import NativeSide, names

_WINDOW = ("image", "filter", "stride", "pad", "pad_end", "dilation")

NATIVE = NativeSide(
    keys=(
        "n",
        "c",
        "k",
        "groups",
        *_WINDOW,
        "direction",
        "layout",
        "align",
        *names("{}_strides", "xwy"),
        "output_padding",
    ),
    fields=(
        *("g", "n", "c", "k", "rank"),
        *names("{}_{}", (*_WINDOW, "output"), "dhw"),
        *names("x_stride_{}", "gncdhw"),
        *names("w_stride_{}", "gkcdhw"),
        *names("y_stride_{}", "gnkdhw"),
        *names("{}_align", "xwy"),
        "transposed_epilogue",
    ),
    operand_axes={"g": 0, "n": 1, "c": 2, "k": 2, "d": 3, "h": 4, "w": 5},
)
