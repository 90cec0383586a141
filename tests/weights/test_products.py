"""Products with imported weights equal NumPy's on the formats' own numbers, exactly where those are small integers."""

import copy
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import tilewright
import tilewright_codegen
from tilewright import ArgumentError, ArgumentTypeError, UnservedError, parse_problem
from tilewright.weights import import_weight
from tilewright_codegen.measure.verification.guarded import GuardedCheck

SPEC = """
    {{version: 1, op: gemm, kernel: block_mma, targets: [{target}], dtypes: [{dtype}], weights: [{weight}],
     specializations: [mnk_padding], repack: true, tiles: [{{{tile}}}]}}
"""


def integers(*shape, dtype=np.float32):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


def assert_rounded(result, exact):
    np.testing.assert_array_equal(result, exact.astype(np.float32).astype(result.dtype))


@pytest.fixture(scope="module")
def imported(checkpoint):
    def make(format, *sizes, **options):
        tensors, dense = checkpoint(format, *sizes, **options)
        return import_weight(format, **tensors), dense

    return make


@pytest.mark.parametrize(
    ("format", "k", "n", "options"),
    [
        ("gptq", 328, 72, {"group": 64, "act_order": True}),
        ("awq", 4200, 24, {"group": None}),
        ("compressed_tensors", 131, 37, {"zeros": False}),
        ("gptq_v2", 300, 20, {"bits": 8}),
        ("int8", 67, 50, {}),
        ("mxfp4", 288, 33, {}),
        ("fp8_block", 300, 130, {}),
    ],
)
def test_every_format_is_exact_on_integers(lib, imported, format, k, n, options):
    weight, dense = imported(format, k, n, **options)
    for m in (1, 5, 19):
        x, bias = integers(m, k), integers(n)
        assert_rounded(lib.gemm(x, weight, bias=bias), x @ dense + bias)


@pytest.mark.parametrize(
    ("format", "scales"),
    [
        ("fp8_block", np.float32([1, 2.0**-100, -3])),
        ("mxfp4", np.uint8([0, 1, 127, 252, 255])),
        ("int8", np.float16([6e-8])),
    ],
)
def test_a_kernel_widens_every_code_and_extreme_scale(lib, imported, format, scales):
    weight, dense = imported(format, 32, 1024, scales=scales)
    identity = np.eye(32, dtype=np.float32)
    assert_rounded(lib.gemm(identity, weight), identity @ dense)


def test_parts_of_any_width_are_joined_and_gated(lib, imported):
    weights, dense = zip(*(imported("compressed_tensors", 96, n, seed=n) for n in (21, 35, 18)), strict=True)
    x = integers(2, 3, 96)
    joined, skip = x @ np.hstack(dense), integers(2, 3, 37)
    assert_rounded(lib.gemm(x, weights), joined)
    gated = lib.gemm(x, weights, epilogue="relu(gate) * up + skip", operands={"skip": skip}, batch_invariant=True)
    assert_rounded(gated, joined[..., :37].clip(0) * joined[..., 37:] + skip)


def test_a_stack_broadcasts_as_in_matmul(lib, imported):
    weight, dense = imported("gptq", 64, 24, experts=3, act_order=True)
    for x in (integers(64), integers(3, 2, 64), integers(5, 3, 2, 128)[..., ::-2], integers(2, 1, 0, 64)):
        assert_rounded(lib.gemm(x, weight), x @ dense)
    out = integers(24, 4).T
    expected = 2 * integers(4, 64) @ dense[2] - out
    assert_rounded(lib.gemm(integers(4, 64), weight[2], out, alpha=2, beta=-1), expected)


def test_batch_invariant_rows_do_not_depend_on_their_number(lib, imported):
    weight = imported("awq", 512, 40, scales=np.float32([0.3, 0.07]))[0]
    x = np.random.default_rng(0).standard_normal((70, 512), np.float32)
    many = lib.gemm(x, weight, batch_invariant=True)
    assert all(np.array_equal(lib.gemm(x[:m], weight, batch_invariant=True), many[:m]) for m in (1, 9))


def test_a_plan_takes_a_weight_or_its_buffers(lib, imported):
    (weight, dense), x = imported("awq", 256, 24, group=128), integers(3, 256)
    plan = lib.plan("gemm m=3 n=24 k=256 weight=u4 group=128 zeros=1")
    assert_rounded(plan(x, weight), x @ dense)
    out = np.full((3, 24), np.nan, np.float32)
    plan.launch({name: array.ctypes.data for name, array in {"a": x, "out": out, **weight.buffers}.items()})
    assert_rounded(out, x @ dense)
    for other in (imported("awq", 256, 24, group=64)[0], dense.astype(np.float32)):
        with pytest.raises(ArgumentError, match="the plan is for"):
            plan(x, other)


def test_groups_and_experts_take_stacks(lib, imported):
    (up, dense_up), (down, dense_down) = (
        imported("gptq", *sizes, experts=3, act_order=True) for sizes in ((64, 80), (40, 64))
    )
    x, ends = integers(7, 64), np.int32([2, 2, 7])
    assert_rounded(lib.grouped_gemm(x, up, ends), np.vstack([x[:2] @ dense_up[0], x[2:] @ dense_up[2]]))
    ids, shares = np.int32([[0, 2], [1, -1], [2, 1]]), np.float32([[1, 0.5], [2, 9], [-1, 0.25]])
    expected = np.zeros((3, 64))
    for token, turn in np.argwhere(ids >= 0):
        gate, inner = np.split(x[token] @ dense_up[ids[token, turn]], 2)
        expected[token] += shares[token, turn] * (gate.clip(0) * inner) @ dense_down[ids[token, turn]]
    result = lib.experts(x[:3], ids, shares, up, down, epilogue="relu(gate) * up")
    np.testing.assert_allclose(result, expected, rtol=0, atol=1e-6 * abs(expected).max())


def test_a_repeated_call_reads_each_weight_where_it_is_now(lib, checkpoint, as_torch):
    tensors, dense = zip(*(checkpoint("gptq", 64, 8, seed=seed, act_order=True) for seed in (0, 1)), strict=True)
    first, second = (import_weight("gptq", **{key: as_torch(each[key]) for key in each}) for each in tensors)
    x, bias = integers(2, 64), integers(16)
    for _ in range(2):
        for weight, matrix in [(first, dense[0]), (second, dense[1]), (copy.deepcopy(first), dense[0])]:
            result = lib.gemm(as_torch(x), (weight, weight), bias=as_torch(bias))
            assert_rounded(result.numpy(), x @ np.hstack([matrix, matrix]) + bias)
        for array in first.buffers.values():
            array.data, old = array.clone(), array.data
            old.zero_()
    with pytest.raises(ArgumentError, match="different act-orders"):
        lib.gemm(as_torch(x), (first, second), bias=as_torch(bias))
    with pytest.raises(ArgumentError, match="out shares memory with b_scales"):
        lib.gemm(as_torch(x), first, out=first.buffers["b_scales"].flatten()[:16].view(2, 8))


def test_threads_that_multiply_at_once_all_finish(lib, imported):
    (weight, dense), stack = imported("awq", 512, 512), imported("awq", 512, 64, experts=2)

    def work(rows):
        x, ends = integers(rows, 512), np.int32([0, rows])
        results = [(lib.gemm(x, weight), lib.grouped_gemm(x, stack[0], ends)) for _ in range(30)]
        return all((a == x @ dense).all() and (b == x @ stack[1][1]).all() for a, b in results)

    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(work, (1, 4, 70), timeout=300))


def test_weights_that_do_not_go_together_are_refused(lib, imported):
    weight, x = imported("gptq", 64, 8, act_order=True)[0], integers(2, 64)
    others = {
        "different act-orders": imported("gptq", 64, 8, act_order=True, seed=1)[0],
        "differ only in their columns": imported("gptq", 96, 8)[0],
        "b1 is dense beside an imported weight": integers(64, 8),
    }
    for message, other in others.items():
        with pytest.raises((ArgumentError, ArgumentTypeError), match=message):
            lib.gemm(x, (weight, other))
    with pytest.raises(ArgumentError, match="one call's weights must agree"):
        lib.gemm(x, (imported("awq", 64, 8)[0], imported("int8", 64, 8)[0]))
    with pytest.raises(ArgumentError, match=r"has 63 columns, but b \(64, 8\) has 64 rows"):
        lib.gemm(x[:, 1:], weight)
    with pytest.raises(ArgumentTypeError, match="multiplies f32, f16, bf16, not i8"):
        lib.gemm(x.astype(np.int8), weight)


@pytest.mark.parametrize(
    ("given", "settled"),
    [
        (
            "gemm m=8 n=16 k=256 dtype=bf16 layout=rcr weight=INT4 group=128 zeros=1",
            "layout=rrr weight=u4 group=128 zeros=1",
        ),
        ("gemm m=8 n=16 k=128 weight=mxfp4 group=128 align=4", "layout=rrr weight=f4e2m1 align=4"),
        ("grouped_gemm m=8 n=16 k=64 groups=3 weight=i8 group=-1", "layout=rrr weight=u8"),
        (
            "experts tokens=8 experts=3 top=2 hidden=64 intermediate=32 weight=u4 group=32",
            "layout=rr weight=u4 group=32",
        ),
    ],
)
def test_a_line_has_one_spelling(given, settled):
    problem = parse_problem(given)
    assert str(problem).endswith(settled)
    assert parse_problem(str(problem)) == problem


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("group=32", "give one, as in weight=u4"),
        ("weight=u3", "weight must be one of u4, u8, f4e2m1, f8e4m3"),
        ("weight=u4 group=48", "a power of two from 32 up"),
        ("weight=fp8 zeros=1", "zero points are for integer codes"),
        ("weight=u4 ldb=32", "no strides to give"),
    ],
)
def test_a_wrong_line_says_why(keys, message):
    with pytest.raises(ArgumentError, match=message):
        parse_problem(f"gemm m=8 n=16 k=256 {keys}")


def test_dense_and_quantised_never_stand_in_for_each_other(lib, root):
    dense, quantised = "gemm m=8 n=16 k=256", "gemm m=8 n=16 k=256 weight=u4"
    with pytest.raises(UnservedError, match="by u4 weights"):
        lib.choose(dense, instance=lib.select(quantised))
    with pytest.raises(UnservedError):
        lib.select(dense)
    with pytest.raises(UnservedError, match=r"no instance for gemm of f32 by u4 weights .* `weights: \[u4\]`"):
        tilewright.load(root / "generated/sample").select(quantised, "cpu-avx2")


def test_a_workload_gets_what_the_specs_lack(tmp_path, root):
    problem = parse_problem("gemm m=3 n=24 k=64 dtype=f16 out_dtype=f32 weight=u8")
    specs = root / "instance_specs/gemm/weights.yaml"
    chosen = tilewright_codegen.on_demand(specs, targets="cpu").select(problem)
    library = tilewright.load(tilewright_codegen.generate(specs, tmp_path, targets="cpu", workload=[problem]).folder)
    assert library.select(problem).name == chosen.name
    assert {each.weight for each in library.instances()} == {"u8"}


@pytest.mark.parametrize(
    ("target", "dtype", "format", "tile"),
    [
        ("gfx942", np.float16, "gptq", "m: 16, n: 128, k: 128"),
        ("gfx950", ml_dtypes.bfloat16, "mxfp4", "m: 64, n: 128, k: 64"),
        ("gfx1100", np.float16, "fp8_block", "m: 64, n: 64, k: 64"),
    ],
)
def test_emulated_gpus_are_exact_on_integers(tmp_path, imported, target, dtype, format, tile):
    weights, dense = zip(*(imported(format, 160, n, act_order=format == "gptq") for n in (75, 75)), strict=True)
    keys = {"target": target, "dtype": np.dtype(dtype).name, "weight": weights[0].storage.weight, "tile": tile}
    (tmp_path / "spec.yaml").write_text(SPEC.format(**keys))
    library = tilewright_codegen.emulate(tilewright_codegen.generate(tmp_path / "spec.yaml", tmp_path / "lib"))
    x = integers(19, 160, dtype=dtype)
    assert_rounded(library.gemm(x, weights, target=target), x.astype(float) @ np.hstack(dense))
    line = f"gemm m=3 n=37 k=299 dtype={keys['dtype']} weight={keys['weight']} group=64"
    assert GuardedCheck(parse_problem(line), tight=True)(library.plan(line, target, parameters={"split_k": 2})).correct


@pytest.fixture(scope="module")
def gpu_lib(root):
    return tilewright_codegen.on_demand(sorted(root.glob("instance_specs/*/weights.yaml")), targets="native")


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("format", "dtype", "m"),
    [("gptq", "bfloat16", 1), ("awq", "float16", 300), ("mxfp4", "bfloat16", 16), ("fp8_block", "float16", 5)],
)
def test_a_gpu_is_exact_on_integers(gpu_lib, checkpoint, as_torch, format, dtype, m):
    torch = pytest.importorskip("torch")
    tensors, dense = checkpoint(format, 1184, 264, act_order=format == "gptq")
    weight = gpu_lib.import_weight(format, **{name: as_torch(each).cuda() for name, each in tensors.items()})
    moved, x = gpu_lib.import_weight(format, **tensors).to("cuda"), integers(m, 1184)
    assert torch.equal(moved.to("cpu").dequantize().double(), torch.from_numpy(dense))
    result = gpu_lib.gemm(torch.from_numpy(x).to("cuda", getattr(torch, dtype)), (weight, moved))
    assert torch.equal(result.cpu(), torch.from_numpy(x @ np.hstack([dense, dense])).to(result.dtype))


@pytest.mark.gpu
def test_experts_on_a_gpu(gpu_lib):
    line = "experts tokens=9 experts=5 top=2 hidden=192 intermediate=96 dtype=bf16 weight=u4 group=32 act_order=1"
    target = next(each for each in gpu_lib.targets if not each.startswith("cpu"))
    assert GuardedCheck(parse_problem(line), "random")(gpu_lib.plan(line, target), repeats=2).fault is None
