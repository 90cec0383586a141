"""`quantize` gives the bits of its formula in NumPy, on the CPU and on GPUs, however its arrays lie."""

import ml_dtypes
import numpy as np
import pytest

import tilewright_codegen
from tilewright import ArgumentError, ArgumentTypeError, parse_problem
from tilewright_codegen.measure.verification.guarded import GuardedCheck
from tilewright_codegen.measure.verification.instances import cases_of

E4M3, FNUZ = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e4m3fnuz


def by_formula(x, dtype=E4M3):
    codes, scales = [], []
    with np.errstate(invalid="ignore"):
        for first in range(0, x.shape[-1], 128):
            block = x[..., first : first + 128].astype(np.float32)
            largest = np.maximum(abs(block).max(-1, keepdims=True), np.float32(1e-4))
            scales.append(largest / np.float32(448 if dtype == E4M3 else 240))
            codes.append((block / scales[-1]).astype(dtype))
    return np.concatenate(codes, -1), np.concatenate(scales, -1)


def assert_same(result, expected):
    for got, wanted in zip(result, expected, strict=True):
        assert got.dtype == wanted.dtype
        np.testing.assert_array_equal(got.astype(np.float32), wanted.astype(np.float32))


def awkward(dtype):
    """Its rows are normal, zero, tiny, huge, and then hold a NaN and an infinity in one block each."""
    x = np.random.default_rng(0).standard_normal((7, 300)) * np.array([1, 0, 1e-7, 1e4, 1, 1, 1e-42])[:, None]
    x[4, 130], x[5, 299] = np.nan, -np.inf
    return x.astype(dtype)


@pytest.fixture(scope="module")
def specs(root):
    return root / "instance_specs/quantize"


@pytest.fixture(scope="module")
def lib(specs):
    return tilewright_codegen.on_demand(specs, targets="cpu")


@pytest.mark.parametrize(("dtype", "fp8"), [(np.float32, E4M3), (np.float16, FNUZ), (ml_dtypes.bfloat16, E4M3)])
def test_zeros_extremes_and_nan_follow_the_formula(lib, dtype, fp8):
    codes, scales = lib.quantize(awkward(dtype), out_dtype=fp8)
    assert_same((codes, scales), by_formula(awkward(dtype), fp8))
    assert np.argwhere(~np.isfinite(scales)).tolist() == [[4, 1], [5, 2]]


def test_any_axes_and_strides(lib):
    x = np.random.default_rng(1).standard_normal((3, 4, 5, 260), np.float32)
    for view in (x, x[0, 0, 0], x[::2, 1:, ::-2, ::2], x.T[:5, :2].T, x[:, :0], np.broadcast_to(x[0, 0], (2, 5, 260))):
        assert_same(lib.quantize(view), by_formula(view))
    assert [each.shape for each in lib.quantize(x[..., :0])] == [(3, 4, 5, 0)] * 2
    out, scales = np.empty((260, 5), E4M3).T, np.empty((3, 5), np.float32).T
    assert all(a is b for a, b in zip(lib.quantize(x[0, 0], out, scales), (out, scales), strict=True))
    assert_same((out, scales), by_formula(x[0, 0]))


def test_a_plan_gives_both_results_as_its_line_lays_them(lib):
    x = awkward(np.float32)
    codes, scales = lib.plan("quantize m=7 k=300 scales_strides=1x7")(x)
    assert_same((codes, scales), by_formula(x))
    assert scales.flags.f_contiguous
    with pytest.raises(ArgumentError, match="the plan is for"):
        lib.plan("quantize m=7 k=301")(x)


def test_tensors_give_tensors(lib):
    torch = pytest.importorskip("torch")
    for _ in range(2):
        codes, scales = lib.quantize(torch.from_numpy(awkward(np.float32)))
        assert_same((codes.view(torch.uint8).numpy().view(E4M3), scales.numpy()), by_formula(awkward(np.float32)))


def test_wrong_arrays_are_refused(lib):
    x, frozen = np.ones((2, 256), np.float32), np.ones((2, 2), np.float32)
    frozen.flags.writeable = False
    for arguments, message in [
        ({"x": x.astype(np.int8)}, "quantize takes f32, f16, bf16, not i8"),
        ({"x": x[0, 0, ...]}, "x needs at least one axis"),
        ({"x": [1.0]}, "x must be a dense array"),
        ({"out_dtype": "f16"}, "quantize gives f8e4m3 or f8e4m3fnuz, not f16"),
        ({"scales": x.copy()}, r"scales has shape \(2, 256\), where \(2, 2\) is needed"),
        ({"scales": x[:, :2]}, "scales shares memory with x"),
        ({"scales": frozen}, "scales is read-only"),
    ]:
        with pytest.raises((ArgumentError, ArgumentTypeError), match=message):
            lib.quantize(**{"x": x} | arguments)


def test_the_check_sees_a_wrong_scale(lib):
    plan = lib.plan("quantize m=3 k=200 scales_strides=1x3")
    assert GuardedCheck(plan.problem)(plan).correct
    assert "scales[" in GuardedCheck(parse_problem("quantize m=3 k=200"), "random")(plan).fault


@pytest.mark.parametrize(
    ("target", "dtype", "fp8"), [("gfx942", "f32", FNUZ), ("gfx1201", "f16", E4M3), ("sm_89", "bf16", E4M3)]
)
def test_emulated_gpus_give_their_own_format(specs, tmp_path, target, dtype, fp8):
    library = tilewright_codegen.emulate(tilewright_codegen.generate(specs, tmp_path, targets=target))
    x = awkward({"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}[dtype])
    assert_same(library.quantize(x), by_formula(x, fp8))
    assert library.quantize(x[:0])[0].dtype == fp8
    (instance,) = library.instances(dtype=dtype)
    for case in (case for case in cases_of(library, instance) if not case.large):
        assert GuardedCheck(case.problem, case.data, tight=True)(library.plan(case.problem)).fault is None, case


@pytest.mark.gpu("sm_89", "sm_90a", "sm_100", "sm_120", "gfx942", "gfx950", "gfx1200", "gfx1201")
def test_a_captured_graph_replays_on_other_values(specs):
    torch = pytest.importorskip("torch")
    library, x, graph = tilewright_codegen.on_demand(specs), torch.ones(7, 300, device="cuda"), torch.cuda.CUDAGraph()
    library.quantize(x)
    with torch.cuda.graph(graph):
        codes, scales = library.quantize(x)
    x.copy_(torch.from_numpy(awkward(np.float32)))
    graph.replay()
    fp8 = FNUZ if codes.dtype == torch.float8_e4m3fnuz else E4M3
    result = codes.view(torch.uint8).cpu().numpy().view(fp8), scales.cpu().numpy()
    assert_same(result, by_formula(awkward(np.float32), fp8))
