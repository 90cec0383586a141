import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tilewright import ConvProblem, parse_problem
from tilewright.devices.cpu import CpuDevice
from tilewright.problems import BUFFERS, DIRECTIONS
from tilewright_codegen import on_demand
from tilewright_codegen.measure.verification.guarded import GuardedCheck

torch = pytest.importorskip("torch")

# Small blocks, so that small problems cross every boundary.
TILE = "m: 30, n: 96, k: 8, depth: 40, group_n: 32"
DIRECT_TILES = {
    "depthwise": "m: 21, n: 112, k: 4, path: depthwise, depth: 8",
    "grouped": "m: 21, n: 64, k: 4, path: grouped, depth: 8",
    "planar": "m: 8, n: 144, k: 1024, path: planar",
}
OVERLAPPED = "m: 30, n: 96, k: 8, depth: 40, path: overlapped"
# Every path meets each direction and each target, and every direction each target.
DIRECT_CASES = [
    ("depthwise", "forward", "i8>i32", "cpu-avx2"),
    ("depthwise", "backward_data", "f16", "cpu-neon"),
    ("depthwise", "backward_weight", "f32", "cpu-avx512"),
    ("grouped", "forward", "f32", "cpu-neon"),
    ("grouped", "backward_data", "bf16", "cpu-avx512"),
    ("grouped", "backward_weight", "f32", "cpu-avx2"),
    ("planar", "forward", "bf16", "cpu-avx512"),
    ("planar", "backward_data", "f32", "cpu-avx2"),
    ("planar", "backward_weight", "f32", "cpu-neon"),
]


@pytest.fixture(scope="module", params=["cpu-avx2", "cpu-avx512", "cpu-amx", "cpu-neon"])
def shipped(root, request):
    return on_demand(root / "instance_specs/conv/cpu.yaml", targets=request.param)


def random_problem(instance, random):
    def draw(low, high, count=None):
        return np.asarray(random.integers(low, high + 1, count)).tolist()

    rank = draw(1, 3)
    keys = {
        "filter": draw(1, 3 if instance.tile["path"] == "packed" else 6 - rank, rank),
        "pad": draw(0, 2, rank),
        "pad_end": draw(0, 2, rank),
    }
    if instance.specialization.startswith("filter1x1"):
        keys = {"filter": [1] * rank, "pad": [0] * rank, "pad_end": [0] * rank}
    keys |= {"dilation": draw(1, 2, rank), "stride": draw(1, 1 if "stride1" in instance.specialization else 3, rank)}
    reach = (np.array(keys["filter"]) - 1) * keys["dilation"] + 1 - keys["pad"] - keys["pad_end"]
    image = np.maximum(reach, 1) + draw(0, (60, 20, 4)[rank - 1], rank)
    path = instance.tile["path"]
    if path == "packed":
        groups = int(random.choice([1, 1, 2, 5]))
        c, k = (int(random.choice([1, 3, 8, 21, 50 // groups])) for _ in "ck")
    elif path == "overlapped":
        groups, c, k = 1, draw(1, 5), draw(1, 50)
    elif path == "planar":
        groups, c, k = draw(1, 5), draw(1, 7), draw(1, 7)
    else:
        c = k = 1 if path == "depthwise" else int(random.choice([4, 8, 16]))
        groups = draw(1, 120 // c)
    if instance.direction == "forward":
        keys |= {"bias": random.random() < 0.5, "activation": str(random.choice(["none", "relu"]))}
    layouts = [instance.layout] * 3 + (
        ["nchw", "nhwc", "gnhwc"] if path in ("packed", "planar") and "stride1" not in instance.specialization else []
    )
    keys |= {"layout": str(random.choice(layouts)), "dtype": instance.dtype, "out_dtype": instance.out_dtype}
    return ConvProblem(
        n=draw(1, 3),
        c=c * groups,
        k=k * groups,
        groups=groups,
        image=image.tolist(),
        direction=instance.direction,
        **keys,
    )


def pytorch_result(problem, arrays):
    """In float64, with the axes of `problem.operands`: the group comes first."""
    given = {name: arrays.get(buffer) for name, buffer in BUFFERS[problem.direction].items()}
    x, w, y = (
        torch.tensor(np.zeros(problem.shapes[name]) if given[name] is None else given[name], requires_grad=True)
        for name in "xwy"
    )
    margins = [margin for pair in zip(problem.pad, problem.pad_end, strict=True) for margin in pair[::-1]][::-1]
    images = torch.nn.functional.pad(x.transpose(0, 1).flatten(1, 2), margins)
    convolve = getattr(torch.nn.functional, f"conv{len(problem.image)}d")
    bias = torch.tensor(arrays["bias"]) if problem.bias else None
    maps = convolve(images, w.flatten(0, 1), bias, problem.stride, 0, problem.dilation, problem.groups)
    maps = maps.unflatten(1, (problem.groups, -1)).transpose(0, 1)
    if problem.direction == "forward":
        return (maps.relu() if problem.activation == "relu" else maps).detach().numpy()
    return torch.autograd.grad(maps, x if problem.direction == "backward_data" else w, y.detach())[0].numpy()


def check(problem, plan, seed=0):
    """The guarded check's own reference must first agree with PyTorch, exactly."""
    random = np.random.default_rng(seed)
    inputs = {name: each for name, each in problem.operands.items() if name != "out"}
    arrays = {name: random.integers(-3, 4, operand.shape).astype(np.float64) for name, operand in inputs.items()}
    guarded = GuardedCheck(problem, tight=seed % 2 == 1, **arrays)
    rounded = guarded.expected.rounded
    assert np.array_equal(rounded, pytorch_result(problem, arrays).astype(rounded.dtype)), str(problem)
    verdict = guarded(plan)
    assert verdict.correct, f"{problem}: {verdict.fault}"


@pytest.mark.parametrize(
    ("direction", "layout", "dtype", "specialization"),
    [
        *((direction, layout, "f32", "default") for direction in DIRECTIONS for layout in ("nhwc", "nchw")),
        ("forward", "nchw", "i8>i32", "default"),
        ("forward", "gnhwc", "bf16", "odd_c"),
        ("backward_weight", "nhwc", "f16>f32", "filter1x1_pad0"),
        ("backward_data", "nchw", "f16", "filter1x1_pad0"),
        ("forward", "nhwc", "f16", "filter1x1_stride1_pad0"),
    ],
)
def test_random_problems_agree_with_pytorch(instance_of, monkeypatch, direction, layout, dtype, specialization):
    monkeypatch.setenv("TILEWRIGHT_NUM_THREADS", "3")
    library, instance = instance_of(TILE, dtype, layout, direction=direction, specialization=specialization)
    random = np.random.default_rng(11)
    for seed in range(30):
        problem = random_problem(instance, random)
        check(problem, library.plan(problem), seed)


@pytest.mark.parametrize(
    ("tile", "direction", "layout", "dtype"),
    [
        (OVERLAPPED, "backward_data", "nchw", "f32"),
        (OVERLAPPED, "backward_data", "nhwc", "bf16"),
        *((DIRECT_TILES["depthwise"], direction, "nchw", "f32") for direction in DIRECTIONS),
    ],
)
def test_the_paths_through_the_workspace_agree_with_pytorch(instance_of, monkeypatch, tile, direction, layout, dtype):
    monkeypatch.setenv("TILEWRIGHT_NUM_THREADS", "3")
    library, instance = instance_of(tile, dtype, layout, direction=direction)
    random = np.random.default_rng(14)
    for seed in range(20):
        problem = random_problem(instance, random)
        check(problem, library.plan(problem), seed)


@pytest.mark.parametrize(("layout", "dtype"), [("nchw", "f32"), ("nhwc", "bf16")])
def test_windows_overlap_across_the_segments_of_a_long_row(instance_of, layout, dtype):
    library, _ = instance_of(OVERLAPPED, dtype, layout, direction="backward_data")
    random = np.random.default_rng(0)
    x, w, bias = (torch.tensor(random.integers(-2, 3, shape)).float() for shape in ((2, 5, 301), (5, 3, 70), 3))
    expected = torch.nn.functional.conv_transpose1d(x, w, bias, 30, 11, 4).relu()
    if layout == "nhwc":
        x, w = (each.mT.contiguous().mT.bfloat16() for each in (x, w))
    out = torch.empty_like(expected.mT.contiguous().mT if layout == "nhwc" else expected, dtype=x.dtype)
    library.conv_transpose(x, w, 30, 11, 4, bias=bias, activation="relu", out=out)
    assert torch.equal(out, expected.to(x.dtype))


@pytest.mark.parametrize(
    ("sizes", "path"),
    [
        ("n=1 c=1 k=402 image=16240 filter=400 stride=160 direction=backward_data", "overlapped"),
        ("n=8 c=3 k=64 image=64x64 filter=4x4 stride=2 pad=1 direction=backward_data layout=nhwc", "overlapped"),
        ("n=1 c=128 k=128 image=28x28 filter=3x3 pad=1 direction=backward_data layout=nhwc", "packed"),
        ("n=1 c=16 k=16 image=80x80 filter=3x3 pad=1 layout=nhwc", "packed"),
        ("n=1 c=256 k=256 groups=32 image=28x28 filter=3x3 pad=1 layout=nhwc", "grouped"),
        ("n=32 c=1536 k=1536 groups=1536 image=3 filter=3", "depthwise"),
        ("n=2 c=144 k=144 groups=144 image=56x56 filter=3x3 pad=1", "planar"),
    ],
)
def test_the_shipped_specs_have_a_path_for_each_kind(shipped, sizes, path):
    assert shipped.select(f"conv {sizes}", target=shipped.targets[0]).tile["path"] == path


def direct_instance(instance_of, path, direction, dtype, target):
    layout = "nchw" if path == "planar" else "nhwc"
    return instance_of(DIRECT_TILES[path], dtype, layout, direction=direction, target=target)


@pytest.mark.parametrize(("path", "direction", "dtype", "target"), DIRECT_CASES)
def test_the_direct_paths_agree_with_pytorch(instance_of, device_for, plan_on, path, direction, dtype, target):
    device = device_for(target)
    library, instance = direct_instance(instance_of, path, direction, dtype, target)
    random = np.random.default_rng(13)
    for seed in range(14):
        problem = random_problem(instance, random)
        check(problem, plan_on(device, library, instance, problem), seed)


@pytest.mark.parametrize(("path", "direction", "dtype", "target"), [case for case in DIRECT_CASES if case[2] == "f32"])
def test_the_direct_paths_give_the_same_bits_on_any_threads(
    instance_of, device_for, plan_on, monkeypatch, path, direction, dtype, target
):
    library, instance = direct_instance(instance_of, path, direction, dtype, target)
    width = 1 if path == "depthwise" else 4
    sizes = f"n=2 c=48 k=48 groups={48 // width} image=19x21 filter=5x5 pad=2"
    problem = parse_problem(f"conv {sizes} layout={instance.layout} direction={direction}")
    plan, random = plan_on(device_for(target), library, instance, problem), np.random.default_rng(0)
    x, w = (2, 19, 21, 48), (48, 5, 5, width)
    if path == "planar":
        x, w = (2, 48, 19, 21), (48, width, 5, 5)
    inputs = [random.standard_normal(shape, np.float32) for shape in (x, x if direction == "backward_weight" else w)]
    results = set()
    for threads in (1, 2, 7, 29):
        monkeypatch.setenv("TILEWRIGHT_NUM_THREADS", str(threads))
        results.add(plan(*inputs).tobytes())
    assert len(results) == 1


@pytest.mark.parametrize(("path", "direction", "dtype", "target"), DIRECT_CASES[6:8])
@pytest.mark.parametrize("window", ["filter=3x3 pad=1", "filter=5x2 pad=2x0 stride=1x2", "filter=7x7 pad=3"])
def test_single_features_of_tall_bands(instance_of, device_for, plan_on, window, path, direction, dtype, target):
    library, instance = direct_instance(instance_of, path, direction, dtype, target)
    for sizes in ("c=3 k=3 groups=3 image=8x11", "c=3 k=5 image=23x3"):
        problem = parse_problem(f"conv n=2 {sizes} {window} dtype={dtype} direction={direction}")
        check(problem, plan_on(device_for(target), library, instance, problem))


def test_an_infinity_in_the_last_column_reaches_only_the_taps_that_meet_it(instance_of, device_for, plan_on):
    library, instance = direct_instance(instance_of, "planar", "backward_weight", "f32", "cpu-neon")
    problem = parse_problem("conv n=1 c=1 k=1 image=3x7 filter=1x3 direction=backward_weight")
    x, dy = np.ones((1, 1, 3, 7), np.float32), np.ones((1, 1, 3, 5), np.float32)
    x[..., -1] = np.inf
    dw = plan_on(device_for("cpu-neon"), library, instance, problem)(x, dy)
    assert dw.ravel().tolist() == [15, 15, np.inf]


@pytest.mark.parametrize(("target", "layout"), [("cpu-avx2", "nchw"), ("cpu-avx512", "nhwc"), ("cpu-neon", "nchw")])
def test_random_problems_on_each_target(instance_of, device_for, plan_on, target, layout):
    device = device_for(target)
    library, instance = instance_of(TILE, "f32", layout, direction="forward", target=target)
    random = np.random.default_rng(12)
    for seed in range(8):
        problem = random_problem(instance, random)
        check(problem, plan_on(device, library, instance, problem), seed)


@pytest.mark.parametrize("direction", ["forward", "backward_data"])
@pytest.mark.parametrize(
    ("target", "dtype"),
    [
        ("cpu", "f32"),
        ("cpu", "f16"),
        ("cpu", "i8>i32"),
        ("cpu-avx512", "f32"),
        ("cpu-avx512-bf16", "bf16"),
        ("cpu-neon-dot", "bf16"),
    ],
)
def test_windows_of_every_length_of_run(instance_of, device_for, plan_on, target, dtype, direction):
    """Short runs are packed and long ones stay in the image. Odd ones end inside a word."""
    device = CpuDevice() if target == "cpu" else device_for(target)
    library, instance = instance_of(TILE, dtype, "nhwc", direction=direction, target=target)
    kind = f"layout=nhwc direction={direction} dtype={instance.dtype} out_dtype={instance.out_dtype}"
    for seed, sizes in enumerate(
        [
            "c=1 k=2 image=9x21 filter=7x7 pad=3",
            "c=3 k=5 image=8x19 filter=3x3 pad=1 stride=2",
            "c=4 k=4 image=5x17 filter=3x3 pad=1 dilation=2",
            "c=34 k=38 image=4x15 filter=3x3 pad=1",
            "c=33 k=35 image=3x2 filter=3x5 pad=2",
            "c=24 k=12 groups=2 image=3x3x9 filter=2x2x2 pad=0x0x3 pad_end=1x0x0",
        ]
    ):
        problem = parse_problem(f"conv n=2 {sizes} {kind}")
        check(problem, plan_on(device, library, instance, problem), seed)


@pytest.mark.parametrize("direction", ["forward", "backward_data"])
@pytest.mark.parametrize("dtype", ["bf16>f32", "i8>i32"])
def test_amx_reads_evenly_spaced_windows_in_place(instance_of, device_for, plan_on, dtype, direction):
    """Sixteen pixels stay in the image for each tap that none of them meets the padding with."""
    tile = "m: 64, n: 64, k: 64, depth: 192, group_n: 32"
    library, instance = instance_of(tile, dtype, "nhwc", direction=direction, target="cpu-amx")
    kind = f"layout=nhwc direction={direction} dtype={instance.dtype} out_dtype={instance.out_dtype}"
    for seed, sizes in enumerate(
        [
            "c=64 k=64 image=3x50 filter=3x3 pad=1",
            "c=128 k=64 image=9x5 filter=3x3 pad=1",
            "c=64 k=64 image=4x37 filter=2x3",
            "c=64 k=64 image=3x70 filter=3x3 pad=1 stride=2",
            "c=128 k=128 groups=2 image=41 filter=3 pad=2 dilation=2",
            "c=64 k=64 image=3x3x6 filter=3x1x1 pad=1x0x0",
        ]
    ):
        problem = parse_problem(f"conv n=2 {sizes} {kind}")
        check(problem, plan_on(device_for("cpu-amx"), library, instance, problem), 2 * seed + 1)


@pytest.mark.parametrize("dtype", ["bf16>f32", "i8>i32"])
def test_the_deepest_shipped_windows_fit_the_stack_that_the_manual_asks_for(instance_of, device_for, plan_on, dtype):
    library, instance = instance_of("m: 1024, n: 1024, k: 256", dtype, "nhwc", direction="forward", target="cpu-amx")
    kind = f"layout=nhwc dtype={instance.dtype} out_dtype={instance.out_dtype}"
    problem = parse_problem(f"conv n=1 c=64 k=16 image=4x20 filter=3x3 pad=1 {kind}")
    plan, usual = plan_on(device_for("cpu-amx"), library, instance, problem), threading.stack_size(320 * 1024)
    try:
        with ThreadPoolExecutor(1) as thread:
            assert thread.submit(GuardedCheck(problem, "integer"), plan).result().correct
    finally:
        threading.stack_size(usual)


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_windows_give_the_same_bits_in_place_and_gathered(instance_of, dtype):
    library, _ = instance_of(TILE, f"{dtype}>f32", "nhwc", direction="forward")
    random = np.random.default_rng(0)
    x, w = (
        torch.tensor(random.standard_normal(shape), dtype={"f32": torch.float32, "bf16": torch.bfloat16}[dtype])
        for shape in ((2, 14, 9, 20), (40, 14, 3, 3))
    )
    gathered = library.conv(x, w, padding=1, out_dtype="f32")
    in_place = library.conv(x.contiguous(memory_format=torch.channels_last), w, padding=1, out_dtype="f32")
    assert torch.equal(in_place, gathered)
    assert torch.allclose(gathered, torch.nn.functional.conv2d(x.float(), w.float(), padding=1), atol=1e-4)


@pytest.mark.parametrize("layout", ["nhwc", "nchw"])
@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize(
    "line",
    [
        "c=4 k=4 image=8x8 filter=3x3 dilation=2",
        "c=4 k=4 image=8x8 filter=1x1 dilation=2",
        "c=4 k=4 image=7x7 filter=2x2",
        "c=8 k=8 groups=8 image=1x1 filter=3x3 pad=2x0 pad_end=0x2",
        "c=3 k=20 image=23x23 filter=7x7 stride=2 pad=3",
    ],
)
def test_cases_that_other_libraries_got_wrong(instance_of, layout, direction, line):
    library, _ = instance_of(TILE, "f32", layout, direction=direction)
    problem = parse_problem(f"conv n=2 {line} layout={layout} direction={direction}")
    check(problem, library.plan(problem))


@pytest.mark.parametrize("layout", ["nhwc", "nchw"])
def test_an_input_that_spans_more_than_32_bits(instance_of, tmp_path, layout):
    library, _ = instance_of(TILE, "f32", layout, direction="forward")
    sparse = np.memmap(tmp_path / "sparse", np.float32, "w+", shape=(2, 2, 2**30 + 8, 2))
    random = np.random.default_rng(0)
    x, w = np.asarray(sparse[:, :, :: 2**28]), random.integers(-3, 4, (5, 2, 3, 2)).astype(np.float32)
    x[...] = random.integers(-3, 4, x.shape)
    expected = torch.nn.functional.conv2d(torch.tensor(x.copy()).double(), torch.tensor(w).double(), padding=1)
    assert np.array_equal(library.conv(x, w, padding=1), expected.numpy())
    (tmp_path / "sparse").unlink()
