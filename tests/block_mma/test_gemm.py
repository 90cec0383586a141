"""GEMM kernels in the emulator, which also faults on stray accesses and races, against NumPy on integers."""

import numpy as np
import pytest

import tilewright
from tilewright.dtypes import numpy_dtype
from tilewright_codegen.measure.verification.guarded import GuardedCheck
from tilewright_codegen.support import scheduler


def integers(shape, dtype, seed=0):
    return np.random.default_rng([seed, *shape]).integers(-5, 6, shape).astype(numpy_dtype(dtype))


def exact(a, b):
    return a.astype(np.float64) @ b.astype(np.float64)


def check(library, words, data="integer", **options):
    """Runs the library's one instance on a problem of its types and layout, inside guard zones."""
    (instance,) = library.instances()
    types = f"dtype={instance.dtype} out_dtype={instance.out_dtype} layout={instance.layout}"
    problem = tilewright.parse_problem(f"gemm {words} {types}")
    plan = library.plan(problem, instance.target, **options)
    assert not GuardedCheck(problem, data, tight=True, seed=1)(plan, 1).fault
    return plan


@pytest.mark.parametrize("target", ["sm_90a", "gfx942"])
@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize(
    ("types", "tile", "vector"),
    [("f32", "128x128x16", 4), ("f32", "256x128x16", 4), ("i8>i32", "128x128x64", 16), ("f16", "128x128x32", 8)],
)
def test_the_classic_tiles(emulated, target, padded, types, tile, vector):
    specialization, (m, n, k) = ("mnk_padding", (129, 129, 67)) if padded else ("default", (512, 512, 128))
    library = emulated(target, types, "rcr", tile, specialization, threads=256, vector=1 if padded else vector)
    dtype = types.partition(">")[0]
    a, b = integers((m, k), dtype), integers((n, k), dtype, 1).T
    assert np.array_equal(library.gemm(a, b), exact(a, b))


# Between them: every kind of atom, loader, transposing write, pipeline depth and layout.
@pytest.mark.parametrize(
    ("target", "types", "layout", "tile", "keys"),
    [
        ("sm_80", "f16", "rrr", "96x64x32", {}),
        ("sm_80", "bf16>f32", "ccr", "32x32x64", {"vector": 2, "stages": 6}),
        ("sm_80", "f16", "crc", "32x64x32", {"k_pack_a": 2, "k_pack_b": 8, "stages": 1}),
        ("sm_80", "i8>i8", "rrr", "64x64x64", {}),
        ("sm_80", "f32>bf16", "rrc", "32x32x8", {"vector": 2}),
        ("gfx90a", "f16", "rrr", "64x128x32", {"k_pack_b": 8, "stages": 2}),
        ("gfx90a", "i8>f16", "crr", "32x32x32", {"vector": 2}),
        ("gfx942", "bf16", "rcc", "48x96x32", {"threads": 192}),
        ("gfx942", "f32", "crr", "32x32x16", {"atom": "16x16x4"}),
        ("gfx942", "f8e4m3fnuz>bf16", "rrr", "64x64x64", {}),
        ("gfx950", "f16", "ccc", "64x64x64", {}),
        ("gfx950", "i8>i32", "rcr", "32x32x128", {}),
        ("gfx950", "f8e4m3>f32", "rcr", "32x32x64", {}),
        ("gfx1100", "f16", "rrr", "64x32x32", {}),
        ("gfx1100", "i8>i32", "ccr", "32x32x32", {"k_pack_a": 1}),
        ("gfx1201", "bf16", "crr", "32x64x32", {}),
        ("gfx1201", "f8e4m3>f16", "rcr", "32x32x64", {}),
        ("gfx906", "f16", "rcr", "64x64x16", {}),
        ("gfx906", "i8>i32", "rrr", "32x32x32", {"k_pack_a": 4}),
    ],
)
def test_ragged_edges_with_and_without_the_epilogue(emulated, target, types, layout, tile, keys):
    library = emulated(target, types, layout, tile, **keys)
    found = library.instances()[0].tile
    step = found["vector"]
    check(library, f"m={found['m'] + step} n={2 * found['n'] - step} k={7 * found['k'] + step} batch=2")
    scales = "scale_a=vector scale_b=vector" if types.startswith(("i8", "f8")) else ""
    check(library, f"m={step} n={3 * step} k={step} alpha=2 beta=-1 bias=1 activation=relu {scales}")


@pytest.fixture(params=["sm_80", "gfx942"])
def general(request, emulated):
    return emulated(request.param, "f16>f32", "rrr", "32x32x32", repack=True)


@pytest.mark.parametrize("words", ["m=33 n=35 k=3", "m=1 n=1 k=4097", "m=5 n=7 k=0 beta=0.5", "m=8 n=8 k=8 align=4"])
def test_a_general_instance_takes_odd_sizes(general, words):
    check(general, words)


def test_a_general_instance_takes_any_strides(general):
    a, b = integers((40, 96), "f16")[::-1, ::2], np.broadcast_to(integers((1, 24), "f16"), (48, 24))
    buffer = np.full((80, 72), np.nan, np.float32)
    general.gemm(a, b, out=buffer[::-2, 1::3])
    assert np.array_equal(buffer[::-2, 1::3], exact(a, b))
    assert np.isfinite(buffer).sum() == 40 * 24


def test_a_nan_stays_in_its_row(general):
    a, b = integers((9, 40), "f16"), integers((40, 8), "f16")
    a[-1, -1] = np.nan
    assert np.array_equal(general.gemm(a, b, out_dtype="f32"), exact(a, b), equal_nan=True)


@pytest.mark.parametrize("block_order", [1, 3, 16])
def test_every_block_order_covers_the_output(general, block_order):
    check(general, "m=200 n=136 k=8 batch=3", parameters={"block_order": block_order})


def test_a_grid_too_long_for_one_axis_folds(emulated, monkeypatch):
    monkeypatch.setattr(scheduler, "GRID_WIDTH", 16)
    plan = check(emulated("gfx942", "f16", "rrr", "16x16x16"), "m=24 n=24 k=8 batch=9")
    assert plan.choice.solution.launches[0].grid == (16, 3, 1)


@pytest.mark.parametrize("words", ["m=16 n=16 k=8 batch=70000", f"m={2**31 + 8} n=8 k=8", f"m=8 n=8 k={2**31 + 8}"])
def test_huge_problems_keep_within_hips_grid(emulated, words):
    library = emulated("gfx942", "f16>f32", "rrr", "32x32x32", repack=True)
    for launch in library.choose(f"gemm {words} dtype=f16 out_dtype=f32", "gfx942").solution.launches:
        assert launch.grid[0] * launch.block[0] < 2**32
        assert max(launch.grid[1:]) <= 65535


def test_only_contiguous_axes_need_alignment_and_strides_must_be_in_reach(emulated):
    library = emulated("sm_80", "f16", "rrr", "96x64x32")
    assert library.candidates("gemm m=1471 n=256 k=512 dtype=f16", "sm_80")
    assert not library.candidates("gemm m=256 n=1471 k=512 dtype=f16", "sm_80")
    assert not library.candidates(f"gemm m=256 n=256 k=512 lda={2**24} dtype=f16", "sm_80")


@pytest.mark.parametrize("splits", [2, 4, 5])  # of five steps, four splits leave the last with none
def test_split_k_through_a_workspace(general, splits):
    words = "m=40 n=35 k=136 batch=2 alpha=2 beta=3 bias=1 activation=relu"
    solution = check(general, words, parameters={"split_k": splits}).choice.solution
    assert solution.launches[-1].symbol.startswith("reduce")


@pytest.mark.parametrize(("beta", "scales_first"), [(0, True), (1, False), (3, True)])
def test_split_k_with_atomics(general, beta, scales_first):
    words = f"m=40 n=32 k=136 alpha=2 beta={beta} bias=1"
    solution = check(general, words, parameters={"split_k": 3}, deterministic=False).choice.solution
    assert solution.workspace_bytes == 0
    assert [launch.symbol.split("_")[0] for launch in solution.launches] == ["scale"] * scales_first + ["block"]


@pytest.mark.parametrize(
    ("words", "options", "reason"),
    [
        ("", {"parameters": {"split_k": 2, "atomic": 1}}, "deterministic=False"),
        ("activation=relu", {"parameters": {"split_k": 2, "atomic": 1}, "deterministic": False}, "activation"),
        ("", {"parameters": {"split_k": 2}, "batch_invariant": True}, "never splits"),
        ("", {"parameters": {"split_k": 9}}, "k has 8 steps"),
    ],
)
def test_splits_that_break_a_promise_are_refused(general, words, options, reason):
    with pytest.raises(tilewright.Error, match=reason):
        check(general, f"m=8 n=8 k=256 {words}", instance=general.instances()[0], **options)


def test_the_model_splits_a_long_k_unless_rows_must_not_depend_on_m(general):
    target, a, b = general.targets[0], *np.random.default_rng(0).normal(size=(2, 8192, 40)).astype(np.float16)
    assert general.choose("gemm m=40 n=40 k=8192 dtype=f16 out_dtype=f32", target).solution.parameters["split_k"] > 1
    whole, part = (general.gemm(rows, b, out_dtype="f32", batch_invariant=True) for rows in (a.T, a.T[35:36]))
    assert np.array_equal(whole[35:36], part)
