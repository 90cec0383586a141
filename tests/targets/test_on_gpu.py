"""What only a real NVIDIA GPU can show of the other generations' instructions."""

import ml_dtypes
import numpy as np
import pytest

import tilewright_codegen

pytestmark = pytest.mark.gpu("sm_90a")


@pytest.fixture
def borrowed(tmp_path, monkeypatch):
    """The shipped specs for a target, compiled for the H100."""

    def library(target):
        (tmp_path / f"{target}.toml").write_text(f'base = "{target}"\nflags = ["--gpu-architecture=sm_90a"]')
        monkeypatch.setenv("TILEWRIGHT_TARGETS", str(tmp_path))
        return tilewright_codegen.on_demand(targets=target)

    return library


@pytest.mark.parametrize(
    ("target", "dtype"),
    [("sm_75", np.float16), ("sm_75", ml_dtypes.bfloat16), ("sm_75", np.int8), ("sm_89", ml_dtypes.float8_e4m3fn)],
)
def test_a_long_sum_of_integers_is_exact(borrowed, target, dtype):
    """These sums pass 2^14, where fp8's own accumulator would drop the later terms."""
    random = np.random.default_rng(0)
    a, b = random.integers(0, 4, (48, 32768)), random.integers(0, 4, (80, 32768)).T
    lib = borrowed(target)
    result = lib.gemm(a.astype(dtype), b.astype(dtype), out_dtype="f32", target=target, batch_invariant=True)
    np.testing.assert_array_equal(result, a.astype(np.float64) @ b)


@pytest.mark.parametrize("target", ["sm_75", "sm_80"])
def test_f64_on_plain_fma_and_on_the_smallest_matrix_instruction(borrowed, target):
    random = np.random.default_rng(0)
    a, b = (random.integers(-(2**20), 2**20, shape) for shape in ((200, 300), (300, 260)))
    np.testing.assert_array_equal(borrowed(target).gemm(a.astype(float), b.astype(float), target=target), a @ b)
