"""Products of fp8 by fp8 with block scales equal NumPy's exactly, on integers with scales that are powers of two.

Each test runs in the emulator, and also on a GPU if there is one.
"""

import functools

import ml_dtypes
import numpy as np
import pytest

import tilewright
import tilewright_codegen
from tilewright import ArgumentError, ArgumentTypeError, UnservedError, parse_problem
from tilewright.dtypes import numpy_dtype
from tilewright.weights import import_weight
from tilewright_codegen.measure.verification.guarded import GuardedCheck
from tilewright_codegen.spec.target_names import resolve_targets

GPU = pytest.param(
    "native", marks=pytest.mark.gpu("sm_89", "sm_90a", "sm_100", "sm_120", "gfx942", "gfx950", "gfx1200", "gfx1201")
)
SPEC = """
    {{version: 1, op: {op}, kernel: block_mma, targets: [{target}], dtypes: [{{in: {fp8}, out: f32}}], repack: true,
     specializations: [mnk_padding], {keys}, tiles: [{{{tile}, scales: block}}]}}
"""


def integers(*shape, dtype=np.float32):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


def powers(*shape):
    return (2.0 ** np.random.default_rng(shape).integers(-2, 3, shape)).astype(np.float32)


def scaled(matrix, scales, rows=128):
    spread = scales.repeat(rows, -2).repeat(128, -1)
    return matrix.astype(float) * spread[..., : matrix.shape[-2], : matrix.shape[-1]]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Gives a library of one instance, its operation as a function, and the target's fp8."""

    @functools.cache
    def build(target, op="gemm", keys="layouts: [rcr]", tile="m: 32, n: 64, k: 128"):
        machine = next(each for each in resolve_targets([target]) if each.is_gpu)
        fp8 = next(each for each in machine.dtypes if each.startswith("f8"))
        spec = tmp_path_factory.mktemp("blocks") / "spec.yaml"
        spec.write_text(SPEC.format(op=op, target=machine.name, fp8=fp8, keys=keys, tile=tile))
        if target == "native":
            library = tilewright_codegen.on_demand(spec)
        else:
            library = tilewright_codegen.emulate(tilewright_codegen.generate(spec, spec.parent / "lib"))
        return library, functools.partial(getattr(library, op), target=machine.name, out_dtype="f32"), numpy_dtype(fp8)

    return build


@pytest.mark.parametrize("target", ["gfx942", "gfx950", "gfx1201", "sm_89", GPU])
def test_partial_blocks_with_a_bias_and_any_split_of_k(built, target):
    library, gemm, fp8 = built(target)
    a, b, bias = integers(37, 400, dtype=fp8), integers(200, 400, dtype=fp8).T, integers(200)
    scale_a, scale_b = powers(37, 4), powers(2, 4).T
    expected = scaled(a, scale_a, 1) @ scaled(b, scale_b) + bias
    np.testing.assert_array_equal(gemm(a, b, scale_a=scale_a, scale_b=scale_b, bias=bias), expected)
    line = f"gemm m=3 n=131 k=650 dtype={fp8.name} out_dtype=f32 scale_a=block scale_b=block beta=1"
    for splits in (2, 4):
        plan = library.plan(line, parameters={"split_k": splits})
        assert GuardedCheck(plan.problem, tight=True)(plan).fault is None


@pytest.mark.parametrize(
    ("m", "n", "k"), [(1, 1, 1), (5, 100, 128), (5, 130, 64), (1, 130, 128), (2, 2, 256), (1, 9, 300)]
)
def test_shapes_that_other_scales_have_too(built, m, n, k):
    library, gemm, fp8 = built("gfx942")
    a, b, blocks = integers(m, k, dtype=fp8), integers(k, n, dtype=fp8), -(-k // 128)
    scales = {"scale_a": powers(m, blocks), "scale_b": powers(blocks, -(-n // 128))}
    expected = scaled(a, scales["scale_a"], 1) @ scaled(b, scales["scale_b"])
    np.testing.assert_array_equal(gemm(a, b, **scales), expected)
    plan = library.plan(f"gemm m={m} n={n} k={k} dtype={fp8.name} out_dtype=f32 scale_a=block scale_b=block")
    np.testing.assert_array_equal(plan(a, b, **scales), expected)


def test_leading_axes_vectors_and_other_kinds_of_scales(built):
    _, gemm, fp8 = built("gfx942")
    a, b, scale_a, scale_b = (
        integers(2, 3, 4, 200, dtype=fp8),
        integers(3, 200, 130, dtype=fp8),
        powers(2, 3, 4, 2),
        powers(3, 2, 2),
    )
    real_a, real_b, rows, columns = scaled(a, scale_a, 1), scaled(b, scale_b), powers(4, 1), powers(130)
    for (left, of_left), (right, of_right), expected in [
        ((a, scale_a), (b, scale_b), real_a @ real_b),
        ((a, scale_a), (b[0], scale_b[0]), real_a @ real_b[0]),
        ((a[0, 0], scale_a[0, 0]), (b, scale_b), real_a[0, 0] @ real_b),
        ((a[0, 0, 0], scale_a[0, 0, 0]), (b[0], scale_b[0]), real_a[0, 0, 0] @ real_b[0]),
        ((a[0, 0], scale_a[0, 0]), (b[0, :, 0], scale_b[0, :, 0]), real_a[0, 0] @ real_b[0, :, 0]),
        ((a[0], rows), (b[0], scale_b[0]), a[0].astype(float) * rows @ real_b[0]),
        ((a[0], scale_a[0]), (b[0], columns), real_a[0] @ b[0].astype(float) * columns),
        ((a[0], scale_a[0]), (b[0], 0.5), real_a[0] @ b[0].astype(float) * 0.5),
    ]:
        np.testing.assert_array_equal(gemm(left, right, scale_a=of_left, scale_b=of_right), expected)


@pytest.mark.parametrize("target", ["gfx950", GPU])
def test_a_gate_takes_each_side_from_its_own_block(built, target):
    _, gemm, fp8 = built(target, keys="layouts: [rcr], epilogues: ['relu(gate) * up']", tile="m: 16, n: 64, k: 64")
    a, b, scale_a, scale_b = integers(5, 144, dtype=fp8), integers(400, 144, dtype=fp8).T, powers(5, 2), powers(2, 4)
    gate, up = np.split(scaled(a, scale_a, 1) @ scaled(b, scale_b), 2, 1)
    result = gemm(a, b, scale_a=scale_a, scale_b=scale_b, epilogue="relu(gate) * up")
    np.testing.assert_array_equal(result, (gate.clip(0) * up).astype(np.float32))


@pytest.mark.parametrize("target", ["gfx942", "sm_89", GPU])
def test_every_code_of_a_checkpoint_keeps_its_value(built, checkpoint, target):
    _, gemm, fp8 = built(target, keys="weights: [f8e4m3]")
    # Column j holds the code j once, at each place of a word in turn. Zeros of both signs surround it.
    codes = np.tile(np.uint8([0, 0x80, 0x80, 0, 0x80]), (256, 1))
    codes[np.arange(256), np.arange(256) % 5] = np.arange(256)
    values, scales = codes.view(ml_dtypes.float8_e4m3fn), np.float32([[2.0**-100], [2.0**119]])
    weight = import_weight("fp8_block", weight=values, weight_scale_inv=scales)
    result = gemm(np.ones((1, 5), fp8), weight, scale_a=np.ones((1, 1), np.float32))
    np.testing.assert_array_equal(result[0], scaled(values, scales).sum(1))
    assert np.flatnonzero(np.isnan(result)).tolist() == [0x7F, 0xFF]

    a, scale_a = integers(19, 300, dtype=fp8), powers(19, 3)
    for format in ("fp8_block", "fp8"):
        tensors, dense = zip(*(checkpoint(format, 300, n) for n in (130, 21)), strict=True)
        result = gemm(a, tuple(import_weight(format, **each) for each in tensors), scale_a=scale_a)
        np.testing.assert_array_equal(result, scaled(a, scale_a, 1) @ np.hstack(dense))


@pytest.mark.parametrize(
    ("target", "is_imported"),
    [("gfx942", True), ("gfx1201", False), *(pytest.param("native", each, marks=GPU.marks) for each in (False, True))],
)
def test_each_group_has_its_own_blocks(built, checkpoint, target, is_imported):
    _, grouped_gemm, fp8 = built(target, "grouped_gemm", "weights: [f8e4m3]" if is_imported else "layouts: [rcr]")
    tensors, dense = checkpoint("fp8_block", 272, 136, experts=3)
    a, scale_a, ends = integers(45, 272, dtype=fp8), powers(3, 45).T, np.int32([35, 35, 45])
    b, scale_b = tensors["weight"].astype(fp8).swapaxes(1, 2), tensors["weight_scale_inv"].swapaxes(1, 2)
    if is_imported:
        b, scale_b = import_weight("fp8_block", **tensors), None
    real = scaled(a, scale_a, 1)
    expected = np.vstack([real[:35] @ dense[0], real[35:] @ dense[2]])
    np.testing.assert_array_equal(grouped_gemm(a, b, ends, scale_a=scale_a, scale_b=scale_b), expected)


def test_wrong_scales_say_what_is_needed(built):
    _, gemm, fp8 = built("gfx942")
    a, b = integers(4, 384, dtype=fp8), integers(384, 200, dtype=fp8)
    for scales, message in [
        ({"scale_a": powers(4, 2)}, r"\(4, 2\), where \(4,\) is needed, or \(4, 3\) for blocks of 128"),
        ({"scale_b": powers(2, 3)}, "pass it transposed"),
        ({"scale_a": powers(2, 4, 3)}, "do not broadcast"),
        ({"scale_a": powers(4, 3).astype(np.float16)}, "must be f32"),
    ]:
        with pytest.raises((ArgumentError, ArgumentTypeError), match=message):
            gemm(a, b, **scales)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("dtype=i8 scale_a=block", "is for fp8 inputs"),
        ("dtype=f8e4m3 weight=fp8 scale_b=block", "holds its own block scales"),
        ("dtype=f8e4m3 weight=fp8 group=64", "groups of at least 128"),
        ("dtype=f8e4m3 weight=u4", "multiplies f32, f16, bf16, not f8e4m3"),
        ("dtype=f8e4m3 scale_a_strides=0x1x8", "needs scale_a=block"),
    ],
)
def test_a_wrong_line_says_why(keys, message):
    with pytest.raises((ArgumentError, ArgumentTypeError), match=message):
        parse_problem(f"gemm m=8 n=16 k=256 {keys}")


def test_kernels_with_and_without_block_scales_never_stand_in_for_each_other(built, tmp_path):
    plain = "gemm m=8 n=16 k=256 dtype=f8e4m3 out_dtype=f32 layout=rcr"
    with pytest.raises(UnservedError, match="it is for block scales"):
        built("sm_89")[0].select(plain)
    spec = SPEC.format(op="gemm", target="sm_89", fp8="f8e4m3", keys="layouts: [rcr]", tile="m: 32, n: 64, k: 128")
    (tmp_path / "spec.yaml").write_text(spec.replace("scales: block", "scales: plain"))
    library = tilewright.load(tilewright_codegen.generate(tmp_path / "spec.yaml", tmp_path / "lib").folder)
    assert library.select(plain)
    with pytest.raises(UnservedError, match="it takes no block scales"):
        library.select(f"{plain} scale_b=block")
