"""Formulas, gates and a B in parts, in the emulator, against NumPy on small integers."""

import numpy as np
import pytest

import tilewright
from tilewright.dtypes import numpy_dtype

TILE = "32x32x32"
GUARD = 77


def integers(*shape, dtype="f16", order="C"):
    return np.random.default_rng(shape).integers(-2, 3, shape).astype(numpy_dtype(dtype), order=order)


def weights(layout, k, widths, dtype="f16"):
    """Matrices that lie apart, each with a leading dimension of its own."""
    order = "F" if layout[1] == "c" else "C"
    wholes = (integers(k + 16 * index, n + 16 * index, dtype=dtype, order=order) for index, n in enumerate(widths))
    return tuple(whole[:k, :n] for whole, n in zip(wholes, widths, strict=True))


def product(a, b):
    return a.astype(np.float64) @ (np.concatenate(b, -1) if isinstance(b, tuple) else b).astype(np.float64)


def gated(acc, gating):
    gate, up = np.split(acc, 2, -1) if gating == "halves" else (acc[..., ::2], acc[..., 1::2])
    return np.maximum(gate, 0) * up


def check(library, expected, a, b, **options):
    """Also that nothing round the output is written."""
    *batch, rows, columns = expected.shape
    dtype = numpy_dtype(library.instances()[0].out_dtype)
    whole = np.full((*batch, rows + 2, -(-columns // 16) * 16 + 32), GUARD, dtype)
    wanted, inside = whole.copy(), (..., slice(1, -1), slice(16, 16 + columns))
    wanted[inside] = expected
    library.gemm(a, b, out=whole[inside], **options)
    np.testing.assert_array_equal(whole.astype(np.float64), wanted.astype(np.float64))


def launches(library, line):
    instance = library.instances()[0]
    choice = library.choose(f"gemm {line} dtype={instance.dtype} out_dtype={instance.out_dtype}", instance.target)
    return [launch.symbol.split("_")[0] for launch in choice.solution.launches]


@pytest.mark.parametrize(("target", "repack", "n"), [("gfx942", False, 40), ("sm_80", True, 37)])
@pytest.mark.parametrize("k", [40, 4096])  # the longer is split
def test_a_residual(emulated, target, repack, n, k):
    library = emulated(target, "f16", "rcr", TILE, repack=repack, form="residual")
    a, (b,), bias = integers(2, 35, k), weights("rcr", k, [n]), integers(n, dtype="f32")
    acc = product(a, b) + bias
    for skip in (integers(2, 35, n), integers(n, 70, dtype="f32").T[::-2]):
        options = {"bias": bias, "operands": {"skip": skip}}
        check(library, np.maximum(acc + skip, 0), a, b, epilogue="relu(acc + skip)", **options)
        check(library, np.maximum(acc, 0) + skip, a, b, epilogue="relu(acc) + skip", **options)
    skip = integers(2, 35, n)
    expected = product(a, b) + skip
    library.gemm(a, b, epilogue="acc + skip", operands={"skip": skip}, out=skip)
    assert np.array_equal(skip, expected)


def test_a_formula_is_split_without_atomics(emulated):
    library = emulated("gfx942", "f16>f32", "rcr", TILE, form="residual")
    line = 'gemm m=8 n=8 k=4096 dtype=f16 out_dtype=f32 layout=rcr epilogue="acc + x" operands=x:full:f32'
    solution = library.plan(line, "gfx942", deterministic=False).choice.solution
    assert solution.parameters["split_k"] > 1
    assert [launch.symbol.split("_")[0] for launch in solution.launches] == ["block", "reduce"]


@pytest.mark.parametrize("gating", ["halves", "pairs"])
@pytest.mark.parametrize(
    ("target", "types", "layout", "tile", "repack", "half"),
    [
        ("gfx942", "f16", "rcr", "64x128x32", False, 72),
        ("sm_80", "bf16>f32", "rrr", TILE, False, 24),
        ("gfx1100", "f16", "rrr", TILE, True, 19),
        ("sm_80", "i8>i32", "rcr", "32x48x64", True, 19),
    ],
)
def test_a_gate(emulated, gating, target, types, layout, tile, repack, half):
    library = emulated(target, types, layout, tile, repack=repack, form=gating)
    dtype, options = types.partition(">")[0], {"epilogue": "relu(gate) * up", "gating": gating}
    for k in (48, 2048):
        a, bias = integers(2, 35, k, dtype=dtype), integers(2 * half, dtype="f32")
        first = half if gating == "halves" else 16
        for widths in [[2 * half], [first, 2 * half - first], *[[3, 2 * half - 3]] * repack]:
            b = weights(layout, k, widths, dtype)
            check(library, gated(product(a, b) + bias, gating), a, b if b[1:] else b[0], bias=bias, **options)


def test_a_gate_takes_operands_of_the_outputs_shape_and_scales_of_bs(emulated):
    library = emulated("gfx942", "f8e4m3fnuz>f32", "rcr", "32x32x64", repack=True, form="scaled")
    a, b = integers(9, 64, dtype="f8e4m3fnuz"), weights("rcr", 64, [21, 21], "f8e4m3fnuz")
    s, r, scale_b = integers(21, dtype="f32"), integers(9, 21, dtype="f32"), integers(42, dtype="f32")
    options = {"epilogue": "relu(gate) * up * s + r", "operands": {"s": s, "r": r}, "scale_b": scale_b}
    check(library, gated(product(a, b) * scale_b, "halves") * s + r, a, b, **options)


@pytest.mark.parametrize(
    ("target", "layout", "repack", "widths"),
    [("gfx942", "rcr", False, (40, 8, 24)), ("sm_80", "rrr", False, (8, 72)), ("sm_80", "rcr", True, (33, 1, 6))],
)
def test_b_in_parts_is_read_in_place(emulated, target, layout, repack, widths):
    library = emulated(target, "f16", layout, TILE, repack=repack)
    for k in (40, 4096):
        a, b, bias = integers(2, 35, k), weights(layout, k, widths), integers(sum(widths))
        check(library, product(a, b) + bias, a, b, bias=bias)
    line = f"m=35 n={sum(widths)} k=40 layout={layout} parts={'x'.join(map(str, widths))}"
    assert launches(library, line) == ["block"]


def test_parts_that_split_a_vector_are_refused_without_repacking(emulated):
    with pytest.raises(tilewright.UnservedError, match="multiple of 8 columns"):
        emulated("gfx942", "f16", "rcr", TILE, repack=False).gemm(integers(8, 8), weights("rcr", 8, [4, 12]))


@pytest.mark.parametrize(("target", "out_dtype", "largest"), [("gfx942", "f8e4m3fnuz", 240), ("sm_80", "f8e4m3", 448)])
def test_an_fp8_output_saturates_and_keeps_nan(emulated, target, out_dtype, largest):
    library = emulated(target, f"f16>{out_dtype}", "rcr", TILE, repack=True)
    for n, k in ((32, 40), (19, 4096)):
        a, (b,) = integers(9, k), weights("rcr", k, [n])
        a[0, 0], a[1, 0] = np.nan, 1000
        check(library, product(a, b).clip(-largest, largest), a, b)
