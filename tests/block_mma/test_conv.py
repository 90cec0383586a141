"""Convolution kernels in the emulator, on seeded random problems, against PyTorch in float64."""

import random

import numpy as np
import pytest

from tilewright import UnservedError
from tilewright.dtypes import numpy_dtype
from tilewright.problems import DIRECTIONS

torch = pytest.importorskip("torch")


def draw(rng, multiple, pointwise):
    """Sizes and options of a convolution of rank 1 to 3, whose channels are multiples of `multiple`."""
    rank, groups = rng.randint(1, 3), rng.choice([1, 1, 2, 3])
    stride, dilation = ([rng.randint(1, 3) for _ in range(rank)] for _ in range(2))
    taps = [1 if pointwise else rng.randint(1, 3) for _ in range(rank)]
    padding = [(0, 0) if pointwise else (rng.randint(0, 2), rng.randint(0, 2)) for _ in range(rank)]
    least = [max(1, (size - 1) * step + 1 - sum(pad)) for size, step, pad in zip(taps, dilation, padding, strict=True)]
    image = [size + rng.randint(0, 12 // rank) for size in least]
    c, k = (multiple * rng.randint(1, 5) for _ in range(2))
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    return (rng.randint(1, 3), c * groups, *image), (k * groups, c, *taps), options


def reference(x, w, options):
    """y, a gradient for it, and the gradients that follow."""
    x, w = (torch.tensor(each, dtype=torch.float64, requires_grad=True) for each in (x, w))
    padded = torch.nn.functional.pad(x, [side for pair in reversed(options["padding"]) for side in pair])
    y = getattr(torch, f"conv{x.ndim - 2}d")(
        padded, w, None, options["stride"], 0, options["dilation"], options["groups"]
    )
    dy = torch.tensor(np.random.default_rng(1).integers(-2, 3, y.shape), dtype=torch.float64)
    return [each.detach().numpy() for each in (y, dy, *torch.autograd.grad(y, (x, w), dy))]


def channels_last(array):
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(array, 1, -1)), -1, 1)


CASES = [
    ("sm_80", "f16", "nhwc", "default", False, 8),
    ("gfx942", "bf16", "nhwc", "default", True, 1),
    ("gfx90a", "f16", "nhwc", "odd_c", True, 1),
    ("sm_80", "f32", "nchw", "default", False, 1),
    ("gfx1100", "f16", "nhwc", "filter1x1_pad0", False, 8),
]


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize(("target", "dtype", "layout", "specialization", "repack", "multiple"), CASES)
def test_random_convolutions(emulated, direction, target, dtype, layout, specialization, repack, multiple):
    keys = {"index_bits": 32} if specialization == "default" else {}
    library = emulated(target, f"{dtype}>f32", layout, "32x32x32", specialization, repack, direction, **keys)
    rng = random.Random(f"{direction} {target} {dtype}")
    for _ in range(10):
        x_shape, w_shape, options = draw(rng, multiple, specialization == "filter1x1_pad0")
        x, w = (np.random.default_rng(0).integers(-2, 3, shape) for shape in (x_shape, w_shape))
        y, dy, dx, dw = reference(x, w, options)
        arrange = np.ascontiguousarray if layout == "nchw" or (repack and rng.random() < 0.3) else channels_last
        x, w, dy = (arrange(each.astype(numpy_dtype(dtype))) for each in (x, w, dy))
        call, expected, arguments = {
            "forward": (library.conv, y, (x, w)),
            "backward_data": (library.conv_backward_data, dx, (dy, w, x_shape)),
            "backward_weight": (library.conv_backward_weight, dw, (x, dy, w_shape)),
        }[direction]
        out = arrange(np.full(expected.shape, np.nan, np.float32))
        assert np.array_equal(call(*arguments, out=out, **options), expected), (x_shape, w_shape, options)


def pixel_vector_library(emulated, target, dtype, vector):
    kind = "nchw", "32x32x32", "filter1x1_pad0", False, "backward_weight"
    return emulated(target, f"{dtype}>f32", *kind, vector=vector, pixel_vectors=True)


@pytest.mark.parametrize(
    ("target", "dtype", "vector"), [("gfx942", "f16", 8), ("gfx1100", "bf16", 4), ("sm_80", "f32", 4)]
)
def test_vectors_of_pixels_cross_rows_but_not_images(emulated, target, dtype, vector):
    library, rng = pixel_vector_library(emulated, target, dtype, vector), np.random.default_rng(0)
    for images, c, k, groups, image in [(3, 5, 35, 1, (6, 4)), (7, 33, 6, 3, (2, 2, 2)), (9, 3, 2, 1, (28, 6))]:
        ones = [1] * len(image)
        options = {"stride": ones, "padding": [(0, 0)] * len(image), "dilation": ones, "groups": groups}
        x, w_shape = rng.integers(-2, 3, (images, c, *image)), (k, c // groups, *ones)
        _, dy, _, dw = reference(x, np.zeros(w_shape), options)
        spaced = np.full((images, 2 * c, *image), np.nan, numpy_dtype(dtype))
        spaced[:, ::2] = x
        out = np.full(w_shape, np.nan, np.float32)
        library.conv_backward_weight(spaced[:, ::2], dy.astype(spaced.dtype), w_shape, out=out, **options)
        assert np.array_equal(out, dw)


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ("image=7x7", "49 pixels, not a multiple"),
        ("image=8x8 stride=2", "the stride is 1x2x2"),
        ("image=8x8 align=8", "does not start at a multiple of 16 bytes"),
        ("image=8x8 layout=nhwc", "columns have stride 4"),
    ],
)
def test_vectors_of_pixels_refuse_what_they_cannot_read(emulated, keys, reason):
    library = pixel_vector_library(emulated, "gfx942", "f16", 8)
    with pytest.raises(UnservedError, match=reason):
        library.select(
            f"conv n=2 c=4 k=4 filter=1x1 dtype=f16 out_dtype=f32 direction=backward_weight {keys}", "gfx942"
        )


def test_i8_forward_with_bias_and_relu_saturates(emulated):
    library = emulated("gfx942", "i8>i8", "nhwc", "32x32x32", "default", direction="forward")
    rng, options = (
        np.random.default_rng(0),
        {"stride": [1, 1], "padding": [(1, 1)] * 2, "dilation": [1, 1], "groups": 2},
    )
    x, w, bias = (rng.integers(-5, 6, shape).astype(np.int8) for shape in ((2, 32, 5, 6), (48, 16, 3, 3), 48))
    expected = np.clip(reference(x, w, options)[0] + bias[:, None, None], 0, 127)
    found = library.conv(channels_last(x), channels_last(w), bias=bias, activation="relu", out_dtype="i8", **options)
    assert np.array_equal(found, expected)
    assert expected.max() == 127


def test_backward_weight_splits_k_and_stays_deterministic(emulated):
    library = emulated("sm_80", "f16>f32", "nhwc", "32x32x32", "default", False, "backward_weight", index_bits=32)
    options = {"stride": [1, 1], "padding": [(1, 1)] * 2, "dilation": [1, 1], "groups": 1}
    x = np.random.default_rng(0).integers(-2, 3, (4, 8, 40, 40))
    _, dy, _, dw = reference(x, np.zeros((8, 8, 3, 3)), options)
    x, dy = (channels_last(each.astype(np.float16)) for each in (x, dy))
    assert np.array_equal(library.conv_backward_weight(x, dy, dw.shape, out_dtype="f32", **options), dw)
    words = "n=4 c=8 k=8 image=40x40 filter=3x3 pad=1 dtype=f16 out_dtype=f32 layout=nhwc direction=backward_weight"
    parameters = library.choose(f"conv {words}", "sm_80").solution.parameters
    assert parameters["split_k"] > 1
    assert parameters["atomic"] == 0
