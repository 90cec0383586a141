"""i8 sums of more terms than an i32 holds. Each runs far past both ends of its range, and one comes back."""

import numpy as np
import pytest

from tilewright.dtypes import numpy_dtype

PACKED = "m: 30, n: 96, k: 8, depth: 40, group_n: 32"
FEW_ROWS, FEW_COLUMNS = "m: 6, n: 64, k: 8", "m: 64, n: 6, k: 8"
SMALL = "m: 12, n: 48, k: 8, depth: 40, path: small"
LENGTH = 300_007


def lines(count, seed, length=LENGTH):
    """Lines near -128, near 127, and half of each, in turn."""
    noise = np.random.default_rng(seed).integers(0, 3, (count, length))
    is_low = np.arange(length) < np.resize([length, 0, length // 2], (count, 1))
    return np.where(is_low, noise - 128, 127 - noise).astype(np.int8)


def rounded(exact, dtype):
    assert np.abs(exact).max() > 2**31
    return (np.clip(exact, -(2**31), 2**31 - 1) if dtype == "i32" else exact).astype(numpy_dtype(dtype))


@pytest.mark.parametrize(
    ("tile", "layout", "out_dtype"),
    [(PACKED, "rrr", "i32"), (FEW_ROWS, "rrr", "f32"), (FEW_COLUMNS, "rrr", "i32"), (SMALL, "rrr", "i32")],
)
def test_a_product_is_exact(instance_of, tile, layout, out_dtype):
    library, _ = instance_of(tile, f"i8>{out_dtype}", layout)
    a, b = lines(13, 1), np.ascontiguousarray(lines(35, 2).T)
    exact = a.astype(np.float64) @ b.astype(np.float64)
    assert np.array_equal(library.gemm(a, b, out_dtype=out_dtype), rounded(exact, out_dtype))
    bias = np.arange(35, dtype=np.float32)
    scaled = library.gemm(a, b, alpha=0.25, bias=bias, out_dtype=out_dtype)
    expected = exact / 4 + bias
    assert np.array_equal(scaled, (np.rint(expected) if out_dtype == "i32" else expected).astype(scaled.dtype))


@pytest.mark.parametrize(("k", "expected"), [(131_071, 131_071 * 128**2), (131_072, 2**31 - 1)])
def test_the_first_sum_that_does_not_fit_saturates(instance_of, k, expected):
    library, _ = instance_of(PACKED, "i8>i32")
    a = np.full((1, k), -128, np.int8)
    assert library.gemm(a, a.T).item() == expected


@pytest.mark.parametrize(
    ("tile", "layout", "width"),
    [
        (PACKED, "nhwc", 3),
        ("m: 21, n: 112, k: 64, path: depthwise", "nhwc", 1),
        ("m: 21, n: 64, k: 32, path: grouped", "nhwc", 8),
        ("m: 8, n: 144, k: 64, path: planar", "nchw", 3),
    ],
)
def test_a_weight_gradient_over_many_pixels_is_exact(instance_of, tile, layout, width):
    library, _ = instance_of(tile, "i8>f32", layout, direction="backward_weight")
    groups, pixels = 3, 100_003
    x, dy = (lines(groups * width, seed, 3 * pixels).reshape(groups, width, 3, pixels) for seed in (1, 2))
    padded = np.pad(x.astype(np.float64), [(0, 0)] * 3 + [(1, 1)])
    taps = [np.einsum("gcnp,gknp->gkc", padded[..., tap : tap + pixels], dy) for tap in range(3)]
    exact = np.stack(taps, -1).reshape(-1, width, 3)
    x, dy = (each.reshape(-1, 3, pixels).swapaxes(0, 1) for each in (x, dy))
    if layout == "nhwc":
        x, dy, exact = (np.ascontiguousarray(each.swapaxes(1, 2)) for each in (x, dy, exact))
    dw = library.conv_backward_weight(x, dy, exact.shape, padding=1, groups=groups, layout=layout, out_dtype="f32")
    assert np.array_equal(dw, rounded(exact, "f32"))


def test_a_convolution_with_a_long_filter_is_exact(instance_of):
    library, _ = instance_of("m: 21, n: 112, k: 64, path: depthwise", "i8>i32", "nhwc", direction="forward")
    x, w = lines(5, 1, LENGTH + 1), np.roll(lines(5, 2), 1, 0)
    exact = np.stack([(x[:, at : at + LENGTH].astype(np.float64) * w).sum(1) for at in (0, 1)])
    y = library.conv(np.ascontiguousarray(x.T)[None], w[..., None], groups=5, layout="nhwc")
    assert np.array_equal(y[0], rounded(exact, "i32"))


def test_a_data_gradient_over_many_filters_is_exact_in_each_phase_of_the_stride(instance_of):
    library, _ = instance_of(PACKED, "i8>i32", "nhwc", direction="backward_data")
    dy, w = lines(3, 1), lines(4, 2)
    exact = np.zeros((5, 4))
    exact[::2] = dy.astype(np.float64) @ w.T
    dx = library.conv_backward_data(dy[None], w.T[:, None], (1, 5, 4), stride=2, layout="nhwc")
    assert np.array_equal(dx[0], rounded(exact, "i32"))
