import numpy as np
import pytest

import tilewright_codegen
from tilewright import GemmProblem, UnservedError, parse_problem
from tilewright.dtypes import numpy_dtype
from tilewright.problems import ACTIVATIONS
from tilewright_codegen.measure.verification.guarded import GuardedCheck

# Small blocks, so that small problems cross every boundary.
PACKED = "m: 30, n: 96, k: 8, depth: 40, group_n: 32"
FEW_ROWS, FEW_COLUMNS = "m: 6, n: 64, k: 8, depth: 40", "m: 64, n: 6, k: 8, depth: 40"
SMALL = "m: 12, n: 48, k: 8, depth: 40, path: small"
SHIPPED = "m: 1024, n: 1024, k: 256"

ON_THIS_CPU = [
    (PACKED, "f32", "rrr"),
    (PACKED, "f16", "rcr"),
    (PACKED, "bf16", "crr"),
    (PACKED, "f16>f32", "rrc"),
    (PACKED, "i8>i32", "ccr"),
    (PACKED, "i8", "rrr"),
    ("m: 9, n: 24, k: 3, path: packed, register_tile: 3x16, depth: 3", "i8>f32", "crr"),
    (FEW_ROWS, "f32", "rrr"),
    (FEW_ROWS, "bf16", "rcr"),
    (FEW_COLUMNS, "i8>i32", "rrr"),
    (FEW_COLUMNS, "i8", "crr"),
    (SMALL, "f32", "rrr"),
]
ON_EACH_CPU = [
    (PACKED, "f16", "ccr"),
    (PACKED, "i8>i32", "rrr"),
    (FEW_ROWS, "f32", "rcr"),
    (FEW_COLUMNS, "bf16", "crr"),
]
SMALL_ON_EACH_CPU = [
    ("cpu-avx2", "f32", "rrr"),
    ("cpu-avx2", "i8>i32", "rcr"),
    ("cpu-avx512", "bf16", "crr"),
    ("cpu-neon", "f16", "rrc"),
]


def random_problem(instance, random):
    sizes = {axis: int(random.choice([random.integers(1, 20), random.integers(20, 130)])) for axis in "mnk"}
    sizes["k"] *= int(random.random() > 0.08)
    keys = {"dtype": instance.dtype, "out_dtype": instance.out_dtype, "layout": instance.layout, **sizes}
    for name, axes, order in zip("abc", ("mk", "kn", "mn"), instance.layout, strict=True):
        pitch = sizes[axes[order == "r"]] + int(random.integers(4))
        keys[f"ld{name}"] = pitch * int(random.choice([1, 1, 1, -1, name == "c"]))
    if random.random() < 0.5:
        keys |= {"alpha": 2.0, "beta": float(random.integers(-1, 2)), "bias": random.random() < 0.5}
        keys["activation"] = str(random.choice(ACTIVATIONS[:2]))
    return GemmProblem(**keys, batch=int(random.choice([1, 1, 3])), align=int(random.choice([4, 16])))


def check_random_problems(instance, plan_of, count):
    random = np.random.default_rng(7)
    for number in range(count):
        problem = random_problem(instance, random)
        data = ("integer", "special", "random")[number % 3]
        verdict = GuardedCheck(problem, data, tight=number % 2 == 1, seed=number)(plan_of(problem))
        assert verdict.correct, f"{problem} on {data} data: {verdict.fault}"


@pytest.mark.parametrize(("tile", "dtype", "layout"), ON_THIS_CPU)
def test_random_problems(instance_of, monkeypatch, tile, dtype, layout):
    monkeypatch.setenv("TILEWRIGHT_NUM_THREADS", "3")
    library, instance = instance_of(tile, dtype, layout)
    check_random_problems(instance, lambda problem: library.plan(problem, instance=instance), 60)


@pytest.mark.parametrize("target", ["cpu-avx2", "cpu-avx512", "cpu-neon"])
@pytest.mark.parametrize(("tile", "dtype", "layout"), ON_EACH_CPU)
def test_random_problems_on_each_target(instance_of, device_for, plan_on, target, tile, dtype, layout):
    device = device_for(target)
    library, instance = instance_of(tile, dtype, layout, target=target)
    check_random_problems(instance, lambda problem: plan_on(device, library, instance, problem), 12)


@pytest.mark.parametrize(("target", "dtype", "layout"), SMALL_ON_EACH_CPU)
def test_batches_of_tiny_matrices(instance_of, device_for, plan_on, monkeypatch, target, dtype, layout):
    monkeypatch.setenv("TILEWRIGHT_NUM_THREADS", "3")
    device, (library, instance) = device_for(target), instance_of(SMALL, dtype, layout, target=target)
    kind = f"dtype={instance.dtype} out_dtype={instance.out_dtype} layout={layout}"
    lines = [
        "m=1 n=1 k=5 batch=31",
        "m=3 n=3 k=3 batch=2001",
        "m=4 n=4 k=4 batch=17 ldc=6",
        "m=5 n=2 k=0 batch=9",
        "m=8 n=7 k=40 batch=5 bias=1 beta=2",
        "m=3 n=3 k=90 batch=2",
        "m=700 n=3 k=3 alpha=2",
        "m=3 n=700 k=3",
    ]
    for number, line in enumerate(lines):
        problem = parse_problem(f"gemm {line} {kind}")
        check = GuardedCheck(problem, ("integer", "special")[number % 2], tight=True)
        assert (verdict := check(plan_on(device, library, instance, problem))).correct, f"{problem}: {verdict.fault}"


def integers(shape, dtype, seed):
    return np.random.default_rng(seed).integers(-5, 6, shape).astype(numpy_dtype(dtype))


@pytest.mark.parametrize(
    ("sides", "vector", "dtype"),
    [
        ("m: 128, n: 128, k: 16", 4, "f32"),
        ("m: 256, n: 128, k: 16", 4, "f32"),
        ("m: 128, n: 128, k: 64", 16, "i8>i32"),
        ("m: 128, n: 128, k: 32", 8, "f16"),
    ],
)
def test_tiles_of_a_gpu_are_exact_with_and_without_padding(instance_of, sides, vector, dtype):
    cases = {"default": (vector, 512, 512, 128), "mnk_padding": (1, 129, 129, 67)}
    for specialization, (width, m, n, k) in cases.items():
        library, instance = instance_of(f"{sides}, vector: {width}", dtype, "rcr", specialization=specialization)
        a, b = integers((m, k), instance.dtype, 1), integers((n, k), instance.dtype, 2).T
        assert np.array_equal(library.gemm(a, b), a.astype(np.float64) @ b.astype(np.float64))


def test_default_and_vector_make_rules(instance_of):
    library, _ = instance_of("m: 128, n: 128, k: 32, vector: 8", "f16", "rcr", specialization="default")
    for line, reason in {"m=129 k=32": "not a multiple of the tile's 128", "m=128 k=32 lda=36": "width 8"}.items():
        with pytest.raises(UnservedError, match=reason):
            library.select(parse_problem(f"gemm n=128 {line} dtype=f16 layout=rcr"))


@pytest.mark.parametrize("tile", [SHIPPED, FEW_ROWS])
@pytest.mark.parametrize(
    "line",
    [
        "m=128 n=1024 k=3",
        "m=1024 n=128 k=1",
        "m=256 n=256 k=4097",
        "m=2 n=4 k=3 layout=ccc",
        "m=33 n=17 k=0 beta=0.5",
        "m=16 n=16 k=8 batch=65536",
        "m=1100 n=1050 k=260 bias=1 align=4",
    ],
)
def test_cases_that_other_libraries_got_wrong(instance_of, tile, line):
    library, _ = instance_of(tile)
    problem = parse_problem(f"gemm {line}")
    verdict = GuardedCheck(problem)(library.plan(problem))
    assert verdict.correct, verdict.fault


@pytest.mark.parametrize(("tile", "layout"), [(PACKED, "rrr"), (FEW_COLUMNS, "crr")])
def test_an_i8_sum_of_200_saturates(instance_of, tile, layout):
    library, _ = instance_of(tile, "i8", layout)
    a = np.full((19, 2), 10, np.int8, order="C" if layout[0] == "r" else "F")
    b = np.tile(np.array([10, -10, 6], np.int8), (2, 7))
    assert np.array_equal(library.gemm(a, b, out_dtype="i8"), np.tile([127, -128, 120], (19, 7)))


def test_the_most_negative_i8_values_do_not_overflow_their_pairs(instance_of):
    library, _ = instance_of(PACKED, "i8>i32", "ccr")
    a, b = np.full((7, 99), -128, np.int8, order="F"), np.full((99, 20), -128, np.int8, order="F")
    assert (library.gemm(a, b) == 99 * 128 * 128).all()


def test_a_narrow_output_is_rounded_once(instance_of):
    library, _ = instance_of(PACKED, "f16", "rcr")
    a = np.zeros((1, 120), np.float16)
    a[0, [0, 40, 80]] = 2048, 1, 1  # each in a chain of its own; in f16, 2048 + 1 is 2048
    assert (library.gemm(a, np.ones((20, 120), np.float16).T) == 2050).all()


@pytest.mark.parametrize(("tile", "layout"), [(PACKED, "rrr"), (FEW_ROWS, "rrr")])
def test_rows_further_apart_than_32_bits_reach(instance_of, tmp_path, tile, layout):
    library, _ = instance_of(tile, "f32", layout)
    sparse = np.memmap(tmp_path / "sparse", np.float32, "w+", shape=(3, 2**31 + 64))
    a, b, out = sparse[:, :3], sparse[:, 8:28], sparse[:, 32:52]
    a[...], b[...] = integers(a.shape, "f32", 1), integers(b.shape, "f32", 2)
    library.gemm(np.asarray(a), np.asarray(b), out=np.asarray(out))
    assert np.array_equal(out, np.array(a) @ np.array(b))
    (tmp_path / "sparse").unlink()


@pytest.mark.parametrize(("tile", "dtype", "layout"), [(SHIPPED, "f32", "rrr"), (FEW_ROWS, "bf16", "rcr")])
def test_bits_do_not_depend_on_the_thread_count(instance_of, monkeypatch, tile, dtype, layout):
    random = np.random.default_rng(0)
    a = random.standard_normal((77, 600)).astype(numpy_dtype(dtype))
    b = random.standard_normal((600, 333)).astype(numpy_dtype(dtype), order="C" if layout[1] == "r" else "F")
    results = set()
    for threads in (1, 2, 7, 64):
        monkeypatch.setenv("TILEWRIGHT_NUM_THREADS", str(threads))
        library, _ = instance_of(tile, dtype, layout)
        plan = library.plan(GemmProblem(m=77, n=333, k=600, dtype=dtype, layout=layout))
        results.add(plan(a, b).tobytes())
    assert len(results) == 1


def test_a_row_has_the_same_bits_wherever_it_stands_on_each_path(instance_of):
    random = np.random.default_rng(0)
    a, b = random.standard_normal((50, 131), np.float32), random.standard_normal((131, 75), np.float32)
    packed, *others = (instance_of(tile)[0] for tile in (PACKED, FEW_ROWS, SMALL))
    whole = packed.gemm(a, b, batch_invariant=True)
    for library in (packed, *others):
        for rows in (slice(0, 1), slice(49, 50), slice(3, 8), slice(7, 44)):
            assert library.gemm(a[rows], b, batch_invariant=True).tobytes() == whole[rows].tobytes()


def test_dot_products_decline_batch_invariant(instance_of):
    library, instance = instance_of(FEW_ROWS, "bf16", "rcr")
    with pytest.raises(UnservedError, match="another order"):
        library.choose("gemm m=1 n=64 k=64 dtype=bf16 layout=rcr", instance=instance, batch_invariant=True)


@pytest.mark.parametrize(
    ("sizes", "path"),
    [
        ("m=1 n=4096 k=4096", "16x2048"),
        ("m=4 n=4096 k=4096 layout=rcr", "16x2048"),
        ("m=4096 n=1 k=4096", "2048x16"),
        ("m=4096 n=2 k=4096 layout=crr", "2048x16"),
        ("m=512 n=512 k=512", "1024x1024"),
        ("m=5 n=5 k=5 batch=9999", "path=small"),
        ("m=50000 n=4 k=2 layout=rcr", "path=small"),
    ],
)
def test_the_shipped_specs_stream_skinny_problems(sizes, path):
    choice = tilewright_codegen.on_demand(targets="cpu").choose(f"gemm {sizes}", target="cpu")
    assert path in choice.instance.name
    assert choice.solution.workspace_bytes == 0


@pytest.mark.parametrize("line", ["gemm m=70 n=300 k=270 bias=1", "gemm m=2 n=300 k=1100 layout=rcr"])
def test_static_shapes(line):
    problem = parse_problem(line)
    plan = tilewright_codegen.on_demand(targets="cpu", static=True).plan(problem, target="cpu")
    assert "k" not in {argument.name for argument in plan.choice.solution.launches[-1].arguments}
    assert GuardedCheck(problem)(plan).correct
