"""f64 GEMM on each kind of atom, in the emulator. Sums, partial sums and the epilogue keep all of their digits."""

import math

import numpy as np
import pytest

from tilewright_codegen.measure.verification.guarded import GuardedCheck

LINE = "gemm m=37 n=50 k=70 batch=2 dtype=f64 alpha=0.1 beta=0.3 bias=1 layout="


@pytest.mark.parametrize(
    ("target", "layout"), [("sm_90a", "rrr"), ("sm_80", "ccr"), ("gfx942", "rcr"), ("gfx1100", "crc")], ids=str
)
def test_each_kind_of_atom_with_and_without_a_split(emulated, target, layout):
    lib = emulated(target, "f64", layout, "32x32x16", repack=True)
    for splits, data in ((1, "special"), (3, "random")):
        plan = lib.plan(LINE + layout, parameters={"split_k": splits})
        assert GuardedCheck(plan.problem, data, tight=True)(plan).fault is None


@pytest.mark.parametrize("lie", ["ccr", "rrr lda=71 ldb=53 ldc=51 align=8", "rcc inca=2 incb=-1"])
def test_operands_that_are_copied_first(emulated, lie):
    plan = emulated("sm_90a", "f64", "rrr", "32x32x16", repack=True).plan(LINE + lie)
    assert any("repack_64bit" in launch.symbol for launch in plan.choice.solution.launches)
    assert GuardedCheck(plan.problem, "random", tight=True)(plan).fault is None


def test_gelu_keeps_its_digits(emulated):
    x = np.r_[np.linspace(-12, 12, 97), -1e300, 1e300, -37, 50]
    result = emulated("sm_90a", "f64", "rrr", "32x32x16", repack=True).gemm(
        x[:, None], np.ones((1, 1)), activation="gelu"
    )
    np.testing.assert_allclose(result[:, 0], [each * math.erfc(-each / math.sqrt(2)) / 2 for each in x], rtol=1e-12)


def test_a_gated_formula(emulated):
    random = np.random.default_rng(0)
    a, b, s, r = (random.standard_normal(shape) for shape in ((20, 40), (40, 36), (18,), (20, 18)))
    lib = emulated("gfx942", "f64", "rrr", "32x32x16", form="scaled")
    result = lib.gemm(a, b, epilogue="relu(gate) * up * s + r", operands={"s": s, "r": r})
    gate, up = np.split(a @ b, 2, axis=1)
    np.testing.assert_allclose(result, np.maximum(gate, 0) * up * s + r, rtol=0, atol=1e-12)


def test_enable_takes_a_linear_layer_and_its_gradients(emulated):
    torch = pytest.importorskip("torch")
    from tilewright.torch import enable

    random = np.random.default_rng(0)
    x, w, bias = (torch.tensor(random.standard_normal(shape), requires_grad=True) for shape in ((5, 7), (3, 7), (3,)))

    def results():
        y = torch.addmm(bias, x, w.T, alpha=0.1)
        return y, *torch.autograd.grad(y.square().sum(), (x, w))

    with enable(emulated("sm_90a", "f64", "rrr", "32x32x16", repack=True)) as routing:
        ours = results()
    assert routing.taken == {"addmm": 1, "mm": 2}
    torch.testing.assert_close(ours, results(), rtol=1e-13, atol=1e-14)
