"""The reference agrees with PyTorch in float64, and its bound admits f32 sums but not lower precision."""

from types import SimpleNamespace

import numpy as np
import pytest

from tilewright import ArgumentError, ConvProblem, parse_problem
from tilewright.devices import Location
from tilewright_codegen.measure.verification import reference
from tilewright_codegen.measure.verification.tensors import role_of, values_for
from tilewright_codegen.measure.verification.tolerance import Expected, has_exact_sums, rounded
from tilewright_codegen.ops.definition import Tensor


def tensors_of(problem, integers=False):
    return {
        name: Tensor(operand, values_for(role_of(name), operand.dtype, integers), 1000 * index)
        for index, (name, operand) in enumerate(problem.operands.items())
    }


def whole(tensor):
    return tensor.take(*np.ix_(*map(np.arange, tensor.operand.shape)))


def random_convolution(random, direction):
    while True:
        rank, groups = random.integers(1, 4, 2)
        axes = {
            "image": (1, 8),
            "filter": (1, 4),
            "stride": (1, 4),
            "pad": (0, 3),
            "pad_end": (0, 3),
            "dilation": (1, 3),
        }
        sizes = {key: tuple(random.integers(*span, rank)) for key, span in axes.items()}
        c, k = groups * random.integers(1, 4, 2)
        try:
            return ConvProblem(n=2, c=c, k=k, groups=groups, direction=direction, layout="nhwc", **sizes)
        except ArgumentError:
            continue


@pytest.mark.parametrize("direction", ["forward", "backward_data", "backward_weight"])
def test_convolutions_agree_with_pytorch(direction):
    torch = pytest.importorskip("torch")
    random = np.random.default_rng(0)
    for _ in range(25):
        problem = random_convolution(random, direction)
        tensors = tensors_of(problem)
        x, w, y = (
            torch.tensor(whole(tensors.get(name, tensors["out"])), requires_grad=True) for name in ("x", "w", "dy")
        )
        pads = [size for pair in zip(problem.pad[::-1], problem.pad_end[::-1], strict=True) for size in pair]
        convolve = getattr(torch, f"conv{len(problem.image)}d")
        padded = torch.nn.functional.pad(x, pads)
        result = torch.stack(
            [convolve(*pair, None, problem.stride, 0, problem.dilation) for pair in zip(padded, w, strict=True)]
        )
        result.backward(y)
        wanted = {"forward": result.detach(), "backward_data": x.grad, "backward_weight": w.grad}[direction].numpy()
        for picks in (reference.every_element(problem), reference.sampled_elements(problem, 100)):
            got = reference.compute(problem, tensors, picks).value
            np.testing.assert_allclose(got, wanted[np.ix_(*picks)], atol=1e-12, err_msg=str(problem))


@pytest.mark.parametrize("activation", ["relu", "gelu", "gelu_tanh", "silu"])
def test_the_epilogue_agrees_with_pytorch(activation):
    torch = pytest.importorskip("torch")
    problem = parse_problem(
        "gemm m=5 n=6 k=7 batch=2 dtype=f8e4m3 layout=crc lda=9 alpha=0.25 beta=-2 bias=1 "
        f"scale_a=vector scale_b=scalar activation={activation}"
    )
    tensors = tensors_of(problem)
    a, b, out, bias, scale_a, scale_b = (torch.tensor(whole(tensor)) for tensor in tensors.values())
    function = getattr(torch.nn.functional, activation.removesuffix("_tanh"))
    options = {"approximate": "tanh"} if activation == "gelu_tanh" else {}
    wanted = function(0.25 * scale_a[:, None] * scale_b * (a @ b) - 2 * out + bias, **options)
    got = reference.compute(problem, tensors, reference.every_element(problem)).value
    np.testing.assert_allclose(got, wanted.numpy(), atol=1e-12)


def judge(line, compute, integers=False, **options):
    problem = parse_problem(line)
    tensors = tensors_of(problem, integers)
    a, b = (whole(tensors[name]).astype(np.float32) for name in "ab")
    return Expected(problem, tensors, reference.every_element(problem), integers).judge(compute(a, b), **options)


def test_the_bound_admits_f32_sums_and_refuses_tf32():
    def tf32(x):
        return (x.view(np.uint32) & 0xFFFFE000).view(np.float32)

    assert judge("gemm m=64 n=64 k=512", np.matmul).correct
    assert not judge("gemm m=64 n=64 k=512", lambda a, b: tf32(a) @ tf32(b)).correct


def test_the_bound_refuses_partial_sums_kept_in_f16():
    def in_halves(a, b):
        return (a[..., :32] @ b[:, :32]).astype(np.float16) + (a[..., 32:] @ b[:, 32:]).astype(np.float16)

    assert judge("gemm m=64 n=64 k=64 dtype=f16", lambda a, b: (a @ b).astype(np.float16)).correct
    assert not judge("gemm m=64 n=64 k=64 dtype=f16", in_halves).correct


def test_integer_data_is_compared_exactly():
    assert judge("gemm m=8 n=8 k=99", np.matmul, integers=True).correct
    verdict = judge("gemm m=8 n=8 k=99", lambda a, b: np.nextafter(a @ b, np.inf), integers=True)
    assert "64 of 64 elements are wrong" in verdict.fault


def test_inexact_matrix_cores_may_miss_integers_only_by_the_bound():
    def verdict(error, **options):
        line = "gemm m=8 n=8 k=99 dtype=f16 out_dtype=f32"
        return judge(line, lambda a, b: a @ b + np.float32(error), integers=True, **options)

    assert not verdict(2**-15).correct
    assert verdict(2**-15, exact_sums=False).correct
    assert not verdict(2**-6, exact_sums=False).correct


@pytest.mark.parametrize(
    ("target", "dtype", "kind", "is_exact"),
    [
        ("gfx1100", "bf16", "hip", False),
        ("gfx1100", "bf16", "emulated", True),
        ("gfx1100", "f32", "hip", True),
        ("gfx1201", "bf16", "hip", True),
    ],
)
def test_only_rdna3_hardware_has_inexact_sums(target, dtype, kind, is_exact):
    problem = parse_problem(f"gemm m=8 n=8 k=8 dtype={dtype}")
    plan = SimpleNamespace(target=target, problem=problem, device=SimpleNamespace(place=Location(kind), targets=()))
    assert has_exact_sums(plan) == is_exact


def test_integers_round_to_even_and_saturate():
    assert rounded(np.array([0.5, 1.5, -2.5, 200, -200]), "i8").tolist() == [0, 2, -2, 127, -128]
