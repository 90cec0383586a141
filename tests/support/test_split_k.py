import numpy as np
import pytest

from tilewright.dtypes import numpy_dtype
from tilewright.epilogue.form import SHARED_FORMS, Form
from tilewright.problems import ACTIVATIONS, BIAS_F32, BIAS_OUTPUT_TYPE
from tilewright_codegen.contract import Matrix
from tilewright_codegen.epilogue import Epilogue, EpilogueTerms
from tilewright_codegen.recipe import Pointer
from tilewright_codegen.support import reduce_launch, scale_launch
from tilewright_codegen.targets import find_target

GUARD = 99


def guarded_out(dtype, batch, rows, columns):
    whole = np.full((batch, rows + 2, columns + 3), GUARD, numpy_dtype(dtype))
    out = whole[:, 1:-1, 1:-2]
    batch_stride, row_stride, _ = (stride // out.itemsize for stride in out.strides)
    return whole, out, Matrix("out", Pointer("out"), dtype, rows, columns, row_stride, 1, batch_stride, out.itemsize)


@pytest.mark.parametrize(("name", "dtype", "out_dtype"), [("sm_90a", "f16", "f16"), ("gfx942", "i8", "i8")])
@pytest.mark.parametrize(("splits", "rows", "columns"), [(2, 9, 70), (19, 300, 3), (5, 11, 136), (300, 3, 40)])
@pytest.mark.parametrize("bias_kind", [BIAS_F32, BIAS_OUTPUT_TYPE])
def test_reduction_adds_the_splits_and_applies_the_epilogue(
    run_launch, name, dtype, out_dtype, splits, rows, columns, bias_kind
):
    target, epilogue, random = find_target(name), Epilogue(dtype, out_dtype), np.random.default_rng(0)
    partials = random.integers(-20, 20, (splits, 2, rows, columns)).astype(numpy_dtype(epilogue.sum_type))
    whole, out, matrix = guarded_out(out_dtype, 2, rows, columns)
    out[...] = random.integers(-5, 5, out.shape)
    bias = random.integers(-5, 5, columns).astype(np.float32 if bias_kind == BIAS_F32 else out.dtype)
    expected = whole.astype(np.float64)
    expected[:, 1:-1, 1:-2] = np.maximum(3.0 * partials.sum(0) - 2.0 * out + bias, 0)
    terms = EpilogueTerms(3.0, -2.0, ACTIVATIONS.index("relu"), Pointer("bias"), bias_kind)
    launch = reduce_launch(target, epilogue, terms, matrix, Pointer("workspace"), batch=2, splits=splits, when=True)
    run_launch(target, launch, out=out, workspace=partials, bias=bias)
    np.testing.assert_array_equal(whole, np.minimum(expected, 127) if out_dtype == "i8" else expected)


def test_integer_sums_never_pass_through_f32(run_launch):
    target, (_, out, matrix) = find_target("gfx942"), guarded_out("i32", 1, 1, 1)
    terms, partials = EpilogueTerms(alpha=3.0, beta=2.0**24 + 1), np.int32([2**24, 1])
    out[...] = 1
    epilogue = Epilogue("i8", "i32")
    launch = reduce_launch(target, epilogue, terms, matrix, Pointer("workspace"), batch=1, splits=2, when=True)
    run_launch(target, launch, out=out, workspace=partials)
    assert out.item() == 4 * (2**24 + 1)


@pytest.mark.parametrize(
    ("dtype", "old", "beta", "new"), [("f32", np.nan, 0.0, 0), ("f32", 3, 0.5, 1.5), ("i32", 7, 0.0, 0)]
)
def test_scaling_by_beta(run_launch, dtype, old, beta, new):
    target, (whole, out, matrix) = find_target("gfx942"), guarded_out(dtype, 2, 11, 67)
    out[...] = old
    run_launch(target, scale_launch(target, matrix, beta, batch=2, when=True), out=out)
    assert np.all(out == new)
    assert np.count_nonzero(whole != GUARD) == out.size
    assert not scale_launch(target, matrix, 1.0, batch=2, when=True).when


@pytest.mark.parametrize(("name", "gating"), [("sm_90a", "halves"), ("gfx942", "pairs")])
@pytest.mark.parametrize(("splits", "columns"), [(2, 7), (19, 8), (40, 133)])
def test_reduction_applies_a_gate(run_launch, name, gating, splits, columns):
    target, random = find_target(name), np.random.default_rng(0)
    partials = random.integers(-3, 4, (splits, 2, 5, 2 * columns)).astype(np.float32)
    bias, (whole, out, matrix) = np.arange(2 * columns, dtype=np.float32), guarded_out("f32", 2, 5, columns)
    acc = partials.sum(0) + bias
    gate, up = np.split(acc, 2, -1) if gating == "halves" else (acc[..., ::2], acc[..., 1::2])
    expected = whole.copy()
    expected[:, 1:-1, 1:-2] = np.maximum(gate, 0) * up
    epilogue = Epilogue("f32", "f32", Form(SHARED_FORMS["gated"], (), gating))
    terms = EpilogueTerms(1.0, 0.0, ACTIVATIONS.index("relu"), Pointer("bias"), BIAS_F32, first_up=columns)
    launch = reduce_launch(target, epilogue, terms, matrix, Pointer("workspace"), batch=2, splits=splits, when=True)
    run_launch(target, launch, out=out, workspace=partials, bias=bias)
    np.testing.assert_array_equal(whole, expected)
