"""TF32 in the emulator, whose instructions cut their inputs as the hardware's do: who may use it, and how it rounds."""

import functools

import numpy as np
import pytest

import tilewright
import tilewright_codegen
from tilewright_codegen.measure.verification.guarded import GuardedCheck

SPEC = """
defaults: {version: 1, kernel: block_mma, targets: [sm_75, sm_80, gfx942], dtypes: [f32], precision: [ieee, tf32]}
---
{op: gemm, layouts: [rrr], specializations: [mnk_padding], repack: true, tiles: [{m: 64, n: 64, k: 16}]}
---
{op: grouped_gemm, precision: tf32, tiles: [{m: 32, n: 32, k: 16}]}
---
op: conv
precision: tf32
layouts: [nhwc]
directions: [forward, backward_data, backward_weight]
repack: true
tiles: [{m: 32, n: 32, k: 16, index_bits: 32}]
"""
LARGEST = np.finfo(np.float32).max
TARGETS = ("sm_80", "gfx942")


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    @functools.cache
    def make(target):
        folder = tmp_path_factory.mktemp("tf32")
        (folder / "spec.yaml").write_text(SPEC)
        return tilewright_codegen.emulate(
            tilewright_codegen.generate(folder / "spec.yaml", folder / "lib", targets=target)
        )

    return make


def nearest_tf32(values):
    """Ties go away from zero, and the largest values stay finite."""
    fraction, exponent = np.frexp(values.astype(np.float64))
    size = np.ldexp(np.floor(abs(fraction) * 2**11 + 0.5), exponent - 11)
    return np.copysign(np.where(np.isfinite(size), np.minimum(size, (2 - 2.0**-10) * 2.0**127), size), values)


@pytest.mark.parametrize("target", TARGETS)
def test_each_input_is_rounded_to_nearest(library, target):
    nans = np.array([0x7F800001, 0xFF801000, 0x7FFFFFFF, 0xFFFFFFFF, 0x7FC00000], np.uint32).view(np.float32)
    edges = np.array([0, 1 + 2.0**-11, 1 + 2.0**-11 - 2.0**-23, 2 - 2.0**-23, 2.0**-126, LARGEST, np.inf], np.float32)
    drawn = np.random.default_rng(0).standard_normal(45).astype(np.float32)
    values, one = np.r_[nans, edges, -edges, drawn], np.ones((1, 1), np.float32)
    with np.errstate(invalid="ignore"):
        expected = nearest_tf32(values)
    instance = library(target).select("gemm m=4096 n=4096 k=4096 precision=tf32")
    gemm = functools.partial(library(target).gemm, precision="tf32", instance=instance)
    np.testing.assert_array_equal(gemm(values[:, None], one)[:, 0], expected)
    np.testing.assert_array_equal(gemm(one, values[None])[0], expected)


@pytest.mark.parametrize("target", [*TARGETS, "sm_75"])
def test_only_a_problem_that_allows_it_gets_tf32(library, target):
    lib, line = library(target), "gemm m=4096 n=65536 k=4096"
    assert {each.precision for each in lib.candidates(line)} == {"ieee"}
    for invariant in (False, True):
        chosen = lib.select(f"{line} precision=tf32", batch_invariant=invariant)
        assert chosen.precision == ("ieee" if target == "sm_75" else "tf32")


def test_the_default_is_exact_and_cannot_be_overridden(library):
    lib, a = library("sm_80"), np.full((1, 1), 1 + 2.0**-20, np.float32)
    assert [lib.gemm(a, a, precision=each).item() for each in (None, "tf32", "ieee")] == [1 + 2.0**-19, 1, 1 + 2.0**-19]
    assert lib.plan("gemm m=1 n=1 k=1 precision=tf32")(a, a).item() == 1
    with pytest.raises(tilewright.UnservedError, match="needs precision=tf32"):
        lib.gemm(a, a, instance=lib.select("gemm m=1 n=1 k=1 precision=tf32"))
    with pytest.raises(tilewright.ArgumentError, match="precision must be one of ieee, tf32"):
        lib.gemm(a, a, precision="high")


CONV = "conv n=2 c=12 k=20 image=5x6 filter=3x3 pad=1 stride=2x1 direction="


@pytest.mark.parametrize(
    ("target", "line"),
    [
        ("sm_80", "gemm m=70 n=67 k=99 layout=ccr alpha=0.3 beta=0.5 bias=1"),
        ("sm_80", "grouped_gemm m=70 n=36 k=40 groups=3"),
        ("sm_80", CONV + "forward"),
        ("gfx942", CONV + "backward_data"),
        ("sm_80", CONV + "backward_weight"),
    ],
)
def test_each_operation_keeps_the_bound_of_tf32_and_not_that_of_f32(library, target, line):
    plan = library(target).plan(f"{line} precision=tf32")
    assert GuardedCheck(plan.problem, "random")(plan).fault is None
    assert GuardedCheck(plan.problem.replace(precision="ieee"), "random")(plan).fault


def test_a_spec_that_can_give_no_tf32_says_why(tmp_path):
    (tmp_path / "spec.yaml").write_text(SPEC.replace("[sm_75, sm_80, gfx942]", "[gfx950]"))
    with pytest.raises(tilewright.Error, match="gfx950 has no TF32 instructions"):
        tilewright_codegen.check(tmp_path / "spec.yaml")


def test_enable_follows_pytorchs_flags_at_each_call_and_accelerate_never_does(library, request):
    torch = pytest.importorskip("torch")
    from tilewright.torch import Routing, enable

    lib, x = library("sm_80"), torch.full((1, 1), 1 + 2.0**-20)
    matmul, conv = torch.backends.cuda.matmul, torch.backends.cudnn.conv
    for flags in (matmul, conv):
        request.addfinalizer(functools.partial(setattr, flags, "fp32_precision", flags.fp32_precision))

    def product_is_rounded():
        return (x @ x).item() == 1

    def convolution_is_rounded():  # this library has no other convolution than TF32's, so PyTorch does the rest
        return torch.conv2d(x[None, None], x[None, None]).item() == 1

    with enable(lib):
        assert (product_is_rounded(), convolution_is_rounded()) == (False, True)
        matmul.fp32_precision, conv.fp32_precision = "tf32", "ieee"
        assert (product_is_rounded(), convolution_is_rounded()) == (True, False)
        with Routing(lib) as routing:
            assert not product_is_rounded()
        assert routing.taken == {"matmul": 1}
        matmul.fp32_precision = "ieee"
        assert not product_is_rounded()


@pytest.mark.parametrize(
    ("statement", "allowed"),
    [
        ("torch.backends.cuda.matmul.allow_tf32 = True", "tf32 tf32"),
        ("torch.backends.cudnn.allow_tf32 = False", "ieee ieee"),
        ("torch.set_float32_matmul_precision('high')", "tf32 tf32"),
        ("torch.backends.cudnn.enabled = False", "ieee ieee"),
    ],
)
def test_the_older_flags_read_alike_in_either_way(statement, allowed):
    torch = pytest.importorskip("torch")
    from tilewright.torch import precision

    with torch.backends.cudnn.flags(enabled=True, allow_tf32=True):
        try:
            exec(statement)
            assert f"{precision.for_products()} {precision.for_convolutions()}" == allowed
            with pytest.MonkeyPatch.context() as patch:  # as in PyTorch 2.8
                patch.setattr(precision, "_flag", precision._older_flag)
                assert f"{precision.for_products()} {precision.for_convolutions()}" == allowed
        finally:
            torch.set_float32_matmul_precision("highest")
