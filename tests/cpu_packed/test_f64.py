"""f64 GEMM keeps all of its digits: in sums, in the epilogue's numbers, and in its functions."""

import math

import numpy as np
import pytest

from tilewright_codegen.measure.verification.guarded import GuardedCheck

SPEC = """
    defaults: {version: 1, op: gemm, kernel: cpu_packed, targets: [cpu], dtypes: [f64], specializations: [mnk_padding]}
    ---
    name: packed
    layouts: [rcr]
    epilogues: [acc, {formula: "tanh(acc) * 0.1 + s * skip", operands: {s: scalar, skip: full}}]
    tiles: [{m: 48, n: 64, k: 32}]
    ---
    {name: streamed, layouts: [rcr], tiles: [{m: 4, n: 64, k: 32}]}
"""
ACTIVATIONS = {
    "gelu": lambda x: x * math.erfc(-x / math.sqrt(2)) / 2,
    "gelu_tanh": lambda x: x / (1 + math.exp(-2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    "silu": lambda x: x / (1 + math.exp(-x)),
}


@pytest.mark.parametrize("data", ["integer", "random", "special"])
def test_each_path_is_right_to_the_last_digits(build_library, data):
    lib = build_library(SPEC, "cpu")
    line = "gemm m=53 n=77 k=71 dtype=f64 layout=rcr alpha=0.1 beta=0.3 bias=1"
    instances = lib.candidates(line)
    assert {each.tile["path"] for each in instances} == {"packed", "streamed"}
    for plan in (lib.plan(line, instance=each) for each in instances):
        assert GuardedCheck(plan.problem, data, tight=True)(plan).fault is None


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations(build_library, name):
    x = np.linspace(-12, 12, 1001)
    result = build_library(SPEC, "cpu").gemm(x[:, None], np.ones((1, 1)), activation=name)
    np.testing.assert_allclose(result[:, 0], [*map(ACTIVATIONS[name], x)], rtol=1e-12, atol=0)


def test_a_formula(build_library):
    a, b, skip = np.random.default_rng(0).standard_normal((3, 20, 20))
    options = {"epilogue": "tanh(acc) * 0.1 + s * skip", "operands": {"s": 1 / 3, "skip": skip}}
    result = build_library(SPEC, "cpu").gemm(a, b.T, **options)
    np.testing.assert_allclose(result, np.tanh(a @ b.T) * 0.1 + skip / 3, rtol=0, atol=1e-14)
