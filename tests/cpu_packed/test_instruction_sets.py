"""The targets whose instructions multiply bf16 and i8 as they lie in memory."""

import ctypes
import struct

import numpy as np
import pytest

from tilewright import GemmProblem, parse_problem
from tilewright.devices import cpu_targets
from tilewright.devices.cpu import CpuDevice
from tilewright.dtypes import numpy_dtype
from tilewright_codegen import on_demand
from tilewright_codegen.measure.verification.guarded import GuardedCheck
from tilewright_codegen.targets import all_targets, find_target

from .test_conv import random_problem as random_convolution
from .test_design import blueprint
from .test_gemm import check_random_problems
from .test_long_sums import lines, rounded

VNNI, BF16, AMX, NEON = "cpu-avx512-vnni", "cpu-avx512-bf16", "cpu-amx", "cpu-neon-dot"
# Small blocks, and a depth that ends inside a word and inside a step.
PACKED = "m: 64, n: 96, k: 1, depth: 75, group_n: 32"
FEW_ROWS, FEW_COLUMNS = "m: 6, n: 64, k: 1, depth: 75", "m: 80, n: 20, k: 1, depth: 75, path: streamed"

GEMMS = [
    (VNNI, PACKED, "i8>i32", "rcr"),
    (VNNI, PACKED, "i8>f32", "crr"),
    (VNNI, FEW_ROWS, "i8>i32", "rcr"),
    (VNNI, FEW_COLUMNS, "i8", "crr"),
    (BF16, PACKED, "bf16>f32", "rrr"),
    (BF16, FEW_ROWS, "bf16>f32", "rrr"),
    (BF16, FEW_COLUMNS, "bf16", "rrr"),
    (AMX, PACKED, "bf16>f32", "rcr"),
    (AMX, PACKED, "i8>i32", "crr"),
    (AMX, FEW_ROWS, "bf16>f32", "rcr"),
    (AMX, FEW_COLUMNS, "i8>i32", "rrr"),
    (NEON, PACKED, "bf16>f32", "crr"),
    (NEON, PACKED, "i8>i32", "rcr"),
    (NEON, FEW_ROWS, "bf16>f32", "rcr"),
    (NEON, FEW_COLUMNS, "i8>i32", "crr"),
]
INTEGER_GEMMS = [each for each in GEMMS if each[2] in ("i8>i32", "i8>f32")]
FLOAT_GEMMS = [each for each in GEMMS if each[2] == "bf16>f32"]


@pytest.fixture
def planner(instance_of, device_for, plan_on):
    """`planner(target, tile, ...)` gives an instance, and a function from a problem to its plan."""

    def make(target, *arguments, **options):
        device = device_for(target)
        library, instance = instance_of(*arguments, target=target, **options)
        return instance, lambda problem: plan_on(device, library, instance, problem)

    return make


def multiply(instance, plan_of, a, b):
    orders = ["C" if order == "r" else "F" for order in instance.layout]
    a, b = (
        np.array(each, numpy_dtype(instance.dtype), order=order) for each, order in zip((a, b), orders, strict=False)
    )
    kind = {"dtype": instance.dtype, "out_dtype": instance.out_dtype, "layout": instance.layout}
    return plan_of(GemmProblem(m=len(a), n=b.shape[1], k=len(b), **kind))(a, b)


@pytest.mark.parametrize(("target", "tile", "dtype", "layout"), GEMMS)
def test_random_problems(planner, monkeypatch, target, tile, dtype, layout):
    monkeypatch.setenv("TILEWRIGHT_NUM_THREADS", "3")
    check_random_problems(*planner(target, tile, dtype, layout), 12)


@pytest.mark.parametrize(("target", "tile", "dtype", "layout"), INTEGER_GEMMS)
def test_extreme_bytes_are_exact_in_sums_too_long_for_i32(planner, target, tile, dtype, layout):
    a, b = lines(3, 1, 140_003), lines(5, 2, 140_003).T
    instance, plan_of = planner(target, tile, dtype, layout)
    assert np.array_equal(multiply(instance, plan_of, a, b), rounded(a.astype(float) @ b, instance.out_dtype))


@pytest.mark.parametrize(("target", "tile", "dtype", "layout"), FLOAT_GEMMS)
def test_an_infinity_meets_no_padding_and_subnormals_are_flushed(planner, target, tile, dtype, layout):
    a, b = np.ones((4, 77)), np.ones((77, 3))
    a[0, 74] = b[76, 1] = np.inf  # at the end of each chain, in half a word
    a[2, 0], a[3] = np.nan, 2.0**-127
    b[:, 2] = 2.0**100
    expected = [[np.inf] * 3, [77, np.inf, 77 * 2.0**100], [np.nan] * 3, [0, np.nan, 0]]
    np.testing.assert_array_equal(multiply(*planner(target, tile, dtype, layout), a, b), expected)


@pytest.mark.parametrize(("target", "tile", "dtype", "layout"), FLOAT_GEMMS)
def test_a_row_has_the_same_bits_wherever_it_stands_on_any_threads(planner, monkeypatch, target, tile, dtype, layout):
    random, planned = np.random.default_rng(0), planner(target, tile, dtype, layout)
    a, b = random.standard_normal((70, 171)), random.standard_normal((171, 100))
    whole = multiply(*planned, a, b)
    monkeypatch.setenv("TILEWRIGHT_NUM_THREADS", "5")
    for rows in (slice(69, 70), slice(3, 8), slice(7, 44)):
        assert multiply(*planned, a[rows], b).tobytes() == whole[rows].tobytes()


@pytest.mark.parametrize(("target", "layout"), [(BF16, "rrr"), (NEON, "crr")])
def test_scaled_lines_give_the_bits_of_the_packed_path(planner, target, layout):
    random = np.random.default_rng(0)
    a, b = random.standard_normal((9, 171)), random.standard_normal((171, 50))
    packed, streamed = planner(target, PACKED, "bf16>f32", layout), planner(target, FEW_ROWS, "bf16>f32", "rrr")
    assert multiply(*packed, a, b).tobytes() == multiply(*streamed, a, b).tobytes()


def test_with_amx_scaled_lines_of_bf16_decline_batch_invariant(root):
    library = on_demand(root / "instance_specs/gemm/cpu.yaml", targets=AMX)
    choices = library.choices("gemm m=1 n=64 k=64 dtype=bf16", AMX, batch_invariant=True)
    assert {choice.instance.tile["path"] for choice in choices} == {"packed"}


@pytest.mark.parametrize(
    ("target", "dtype", "layout", "direction"),
    [
        (VNNI, "i8>i32", "nchw", "forward"),
        (AMX, "bf16", "nhwc", "forward"),
        (AMX, "bf16>f32", "nhwc", "backward_weight"),
        (NEON, "bf16", "nhwc", "backward_data"),
    ],
)
def test_random_convolutions(planner, target, dtype, layout, direction):
    instance, plan_of = planner(target, PACKED, dtype, layout, direction=direction)
    random = np.random.default_rng(3)
    for seed in range(6):
        problem = random_convolution(instance, random)
        verdict = GuardedCheck(problem, ("integer", "special", "random")[seed % 3], seed=seed)(plan_of(problem))
        assert verdict.correct, f"{problem}: {verdict.fault}"


@pytest.mark.parametrize(("tokens", "tile"), [(3, "16x2048"), (150, "1024x1024")])
def test_the_shipped_experts_run_on_amx(device_for, plan_on, root, tokens, tile):
    device, library = device_for(AMX), on_demand(root / "instance_specs/experts/cpu.yaml", targets=AMX)
    problem = parse_problem(f"experts tokens={tokens} experts=3 top=2 hidden=600 intermediate=72 dtype=bf16 layout=cc")
    instance = next(each.instance for each in library.choices(problem, AMX) if tile in each.instance.name)
    verdict = GuardedCheck(problem, "random")(plan_on(device, library, instance, problem))
    assert verdict.correct, verdict.fault


def test_amx_is_released_by_every_thread_and_a_callers_configuration_is_kept(planner, instruction_handler, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_NUM_THREADS", "3")
    handler, planned = instruction_handler, planner(AMX, PACKED, "bf16>f32", "rcr")
    a, b, products = np.ones((300, 160)), np.ones((160, 300)), handler.count_products()
    assert (multiply(*planned, a, b) == 160).all()
    assert handler.count_products() > products
    assert handler.count_configured_threads() == 0

    def trapped(function, *arguments):
        handler.install()
        function(*arguments)
        handler.uninstall()
        return handler.take_fault()

    one_small_tile, found = struct.pack("B15x16H16B", 1, 8, *[0] * 15, 3, *[0] * 15), ctypes.create_string_buffer(64)
    assert trapped(handler.load_configuration, one_small_tile) is None
    assert (multiply(*planned, a, b) == 160).all()
    trapped(handler.store_configuration, found)
    assert found.raw == one_small_tile
    # The handler holds code to the rules.
    assert b"not configured" in trapped(handler.clear_last_tile)
    assert b"refuses" in trapped(handler.load_configuration, one_small_tile[:48] + bytes(16))
    trapped(handler.load_configuration, bytes(64))


@pytest.mark.parametrize(("target", "registers"), [(AMX, "6x64"), (AMX, "24x16"), (NEON, "5x16"), (VNNI, "14x32")])
@pytest.mark.parametrize("dtype", ["bf16", "i8"])
def test_a_register_tile_that_suits_the_base_still_builds(target, registers, dtype):
    for name in find_target(target).lineage:
        assert blueprint(name, dtype, register_tile=registers).tile["register_tile"] == registers


@pytest.mark.parametrize("target", [each for each in all_targets() if not each.is_gpu], ids=lambda each: each.name)
def test_a_machine_with_a_targets_features_picks_it_and_runs_its_bases(target):
    numpy_names = {{"fma": "FMA3"}.get(each, each.upper()) for each in target.features}
    found = cpu_targets.targets_with({*target.features, *numpy_names})
    assert found[: len(target.lineage)] == target.lineage
    assert target.name in cpu_targets.NEEDS


@pytest.mark.parametrize(("is_granted", "best"), [(True, AMX), (False, BF16)])
def test_amx_is_picked_only_where_linux_grants_it(monkeypatch, is_granted, best):
    features = find_target(AMX).features
    monkeypatch.setattr(cpu_targets, "machine_features", lambda: {*features, *map(str.upper, features)})
    monkeypatch.setattr(cpu_targets, "request_tiles", lambda: is_granted)
    assert CpuDevice().targets[0] == best
