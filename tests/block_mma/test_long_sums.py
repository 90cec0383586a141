"""Sums of i8 that pass the range of i32."""

import numpy as np
import pytest

import tilewright
import tilewright_codegen

LONG = 2**17 + 64  # terms; 2**17 of -128 times -128 reach 2**31
TILE = "16x16x128"


def extremes(*shape):
    return np.full(shape, -128, np.int8)


@pytest.mark.parametrize(
    ("target", "options"), [("gfx942", {}), ("gfx942", {"deterministic": False}), ("sm_80", {"batch_invariant": True})]
)
def test_a_product_gives_the_exact_sum(emulated, target, options):
    library = emulated(target, "i8>i32", "rcr", TILE, repack=True)
    a, b = extremes(3, LONG), extremes(2, LONG).T
    a[1], a[2, LONG // 2 :] = 127, 127
    exact = a.astype(np.int64) @ b.astype(np.int64)
    out = np.zeros((3, 4), np.int32)[::-1, ::2]
    assert np.array_equal(library.gemm(a, b, out=out, **options), exact.clip(-(2**31), 2**31 - 1))
    if not options:
        assert np.array_equal(library.gemm(a, b, alpha=0.5), exact // 2)


def test_too_few_splits_are_refused(emulated):
    library = emulated("gfx942", "i8>i32", "rcr", TILE, repack=True)
    options = {"instance": library.instances()[0], "parameters": {"split_k": 1}}
    library.plan("gemm m=1 n=1 k=131071 dtype=i8", "gfx942", **options)
    with pytest.raises(tilewright.Error, match="could overflow i32 in fewer than 2 parts"):
        library.plan("gemm m=1 n=1 k=131072 dtype=i8", "gfx942", **options)


def test_a_split_saturates_without_determinism_too(emulated):
    library, a = emulated("gfx942", "i8>i32", "rcr", TILE, repack=True), extremes(1, 8192)
    near_the_limit = np.full((1, 1), 2**31 - 5, np.int32)
    assert library.gemm(a, a.T, bias=near_the_limit[0], deterministic=False).item() == 2**31 - 1
    assert library.gemm(a, a.T, beta=1, out=near_the_limit, deterministic=False).item() == 2**31 - 1


@pytest.mark.parametrize("direction", ["forward", "backward_data", "backward_weight"])
def test_a_convolution_gives_it_where_the_output_is_no_matrix(emulated, direction):
    library = emulated("gfx942", "i8>f32", "nhwc", TILE, "odd_c", True, direction)
    whole = np.full((1, 1, 3, 5), np.nan, np.float32)
    out, expected = whole[:, :, :2, :2], np.full((2, 2), LONG * 2**14)
    if direction == "forward":
        library.conv(extremes(1, LONG, 2, 2), extremes(1, LONG, 1, 1), out=out)
    elif direction == "backward_data":
        library.conv_backward_data(extremes(1, LONG, 1, 2), extremes(LONG, 1, 1, 1), out.shape, stride=(2, 1), out=out)
        expected[1] = 0
    else:
        library.conv_backward_weight(extremes(LONG, 1, 2, 2), extremes(LONG, 1, 1, 1), out.shape, out=out)
    assert np.array_equal(out[0, 0], expected)
    assert np.isfinite(whole).sum() == out.size


@pytest.mark.parametrize("target", ["gfx906", "sm_90a"])
def test_the_shipped_general_instances_take_long_sums(root, tmp_path, target):
    specs = sorted(root.glob("instance_specs/*/gpu_general.yaml"))
    library = tilewright.load(tilewright_codegen.generate(specs, tmp_path, targets=target))
    for line in (
        f"gemm m=70000 n=9000 k={LONG} incc=3",
        f"conv n=2 c={LONG} k=3 image=9x9 filter=3x3 y_strides=0x9000x900x90x2",
        f"conv n=2 c=3 k={LONG} image=9x9 filter=3x3 stride=2 direction=backward_data",
        f"conv n={LONG} c=3 k=3 image=9x9 filter=3x3 direction=backward_weight",
    ):
        assert library.choose(f"{line} dtype=i8", target).solution.parameters["split_k"] > 1
