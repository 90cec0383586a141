"""What only an H100 can show: every path of the kernel against the float64 reference, with guards around `out`."""

import itertools

import numpy as np
import pytest

from tilewright import UnservedError, parse_problem
from tilewright_codegen import on_demand
from tilewright_codegen.measure.verification.guarded import GuardedCheck

pytestmark = pytest.mark.gpu("sm_90a")

SPEC = """
version: 1
name: sixteen
op: gemm
kernel: hopper
dtypes: [f16]
layouts: [rrr, ccr]
specializations: [mnk_padding]
repack: true
tiles:
  - {m: 128, n: 256, k: 64}
  - {m: 128, n: 96, k: 64, pingpong: true}
  - {m: 48, n: 64, k: 64, resident: 2}
  - {m: 64, n: 64, k: 128, sliced: true}
---
version: 1
name: eight
op: gemm
kernel: hopper
dtypes: [{in: f8e4m3, out: f32}, {in: i8, out: i8}]
layouts: [rcr]
specializations: [mnk_padding]
repack: true
tiles: [{m: 128, n: 128, k: 128}, {m: 8, n: 64, k: 128}]
---
version: 1
name: conv
op: conv
kernel: hopper
dtypes: [f16]
layouts: [nhwc]
specializations: [default, odd_c]
directions: [forward, backward_data, backward_weight]
repack: true
tiles:
  - {m: 128, n: 128, k: 64, sliced: [false, true]}
  - {m: 256, n: 64, k: 32, swap: true, pingpong: true}
"""
CLUSTERS = [(1, 1, 1), (2, 1, 1), (1, 2, 1), (2, 2, 1), (4, 1, 1), (1, 4, 1), (1, 1, 3), (1, 1, 8), (2, 1, 2)]

GEMMS = [
    "m=1 n=1 k=1",
    "m=300 n=528 k=1040",
    "m=300 n=528 k=1040 alpha=2 beta=-1 bias=1 activation=relu",
    "m=261 n=515 k=999 bias=1",
    "m=261 n=515 k=999 ldc=520 beta=1 layout=ccc",
    "m=70 n=80 k=0 beta=2 bias=1",
    "m=40 n=48 k=272 batch=300 stride_b=0",
    "m=3000 n=3200 k=144",
    "m=70 n=80 k=1096",  # the last step skips all but half of a part, in the shortest share of a split
]
CONVOLUTIONS = [
    "n=3 c=64 k=128 image=14x14 filter=3x3 pad=1",
    "n=2 c=128 k=72 image=15x13 filter=3x3 stride=2 pad=1",
    "n=5 c=64 k=64 image=8x8 filter=1x1 stride=2",
    "n=2 c=64 k=40 image=11x9 filter=3x2 dilation=2x3 pad=0x3 pad_end=2x0",
    "n=2 c=64 k=64 image=5x9x7 filter=2x3x3 stride=1x2x3 pad=1",
    "n=2 c=64 k=24 image=301 filter=5 stride=3 pad=7",
    "n=40 c=64 k=64 image=30x30 filter=2x2",
    "n=1 c=64 k=8 image=1x1 filter=3x3 pad=1",
    "n=2 c=3 k=64 image=37x41 filter=7x7 stride=2 pad=3",
    "n=3 c=40 k=136 image=9x10 filter=3x3 pad=1",
    "n=2 c=7 k=20 image=12x9 filter=3x5 pad=1x2",
]


@pytest.fixture
def library(build_library):
    return build_library(SPEC, "sm_90a")


def check_all(library, problem, data):
    """Runs each instance that takes the problem in each cluster that it allows, and counts the runs."""
    check, runs = GuardedCheck(problem, data), 0
    for instance, cluster in itertools.product(library.candidates(problem), CLUSTERS):
        parameters = dict(zip(("cluster_m", "cluster_n", "split_k"), cluster, strict=True))
        try:
            plan = library.plan(problem, instance=instance, parameters=parameters)
        except UnservedError:
            continue
        assert not check(plan, 3).fault, f"{instance.name} {parameters}: {check(plan, 3).fault}"
        runs += 1
    return runs


@pytest.mark.parametrize("sizes", GEMMS)
@pytest.mark.parametrize("types", ["f16", "i8 out_dtype=i8", "f8e4m3 out_dtype=f32 scale_a=vector scale_b=vector"])
def test_gemm(library, sizes, types):
    assert check_all(library, parse_problem(f"gemm {sizes} dtype={types}"), "integer") >= 4


@pytest.mark.parametrize("data", ["integer", "special"])
@pytest.mark.parametrize("direction", ["forward bias=1 activation=relu", "backward_data", "backward_weight"])
@pytest.mark.parametrize("sizes", CONVOLUTIONS)
def test_convolution(library, sizes, direction, data):
    problem = parse_problem(f"conv {sizes} dtype=f16 layout=nhwc direction={direction}")
    assert check_all(library, problem, data) >= 2


@pytest.mark.parametrize("direction", ["forward bias=1 activation=relu", "backward_data"])
@pytest.mark.parametrize("sizes", ["n=3 c=136 k=80 image=17x17", "n=2 c=21 k=13 image=7x7"])
def test_a_pointwise_layer_on_odd_images_in_nchw(root, sizes, direction):
    library = on_demand(root / "instance_specs/conv/hopper.yaml", targets="sm_90a")
    problem = parse_problem(f"conv {sizes} filter=1x1 dtype=f16 layout=nchw direction={direction}")
    check, instances = (
        GuardedCheck(problem, "integer"),
        [each for each in library.candidates(problem) if each.layout == "nchw"],
    )
    assert instances
    assert [check(library.plan(problem, instance=each)).fault for each in instances] == [None] * len(instances)


@pytest.fixture
def tf32_library(build_library, tf32_spec):
    return build_library(tf32_spec)


@pytest.mark.parametrize("data", ["integer", "random", "special"])
@pytest.mark.parametrize(
    "line", [*(f"gemm {each}" for each in GEMMS), *(f"conv {each} layout=nhwc bias=1" for each in CONVOLUTIONS)]
)
def test_tf32(tf32_library, line, data):
    assert check_all(tf32_library, parse_problem(f"{line} precision=tf32"), data) >= 2


def test_tma_rounds_both_inputs_to_the_nearest_tf32(tf32_library):
    """wgmma alone would cut them to 1."""
    a = np.full((64, 64), 1 + 3 * 2.0**-12, np.float32)
    assert (tf32_library.gemm(a, a.T, precision="tf32", target="sm_90a") == 64 * (1 + 2.0**-10) ** 2).all()


def test_a_chain_of_dependent_launches_is_right_on_a_side_stream_and_in_a_graph(library):
    """Each kernel starts, and prefetches its input, while the one that writes that input still runs."""
    torch = pytest.importorskip("torch")
    size, length = 1024, 41
    shift = torch.eye(size, device="cuda").roll(1, 1).half()
    x, y = torch.empty(2, 288, size, device="cuda", dtype=torch.float16)

    def chain():
        for source, result in itertools.islice(itertools.cycle([(x, y), (y, x)]), length):
            library.gemm(source, shift, out=result)

    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        chain()
        with torch.cuda.graph(graph, stream=side):
            chain()
        for run in [chain, *[graph.replay] * 20]:
            expected = x.normal_().roll(length, 1)
            run()
            assert torch.equal(y, expected)


def test_blocks_that_share_loads_outlive_their_peers_signals(library):
    """A block once left while a peer's arrival on its barrier was under way, which faults the device."""
    torch = pytest.importorskip("torch")
    (instance,) = (each for each in library.instances(op="gemm", layout="rrr") if each.tile["resident"] == 2)
    plan = library.plan("gemm m=288 n=2048 k=768 dtype=f16", instance=instance, parameters={"cluster_m": 4})
    a, b = (torch.randint(-1, 2, (48, *shape), device="cuda").half() for shape in [(288, 768), (768, 2048)])
    out, graph = torch.empty(48, 288, 2048, device="cuda", dtype=torch.float16), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for index in range(len(a)):
            plan(a[index], b[index], out=out[index])
    for _ in range(200):
        graph.replay()
    assert torch.equal(out, (a.double() @ b.double()).half())


LIMBS = """
defaults: {version: 1, kernel: hopper, dtypes: [f32], repack: true}
---
name: gemm
op: gemm
layouts: [rcr, crr]
specializations: [mnk_padding]
tiles:
  - {m: 128, n: 128, k: 32, limbs: true}
  - {m: 48, n: 128, k: 32, limbs: true}
---
name: conv
op: conv
layouts: [nhwc]
specializations: [default]
directions: [forward, backward_data, backward_weight]
tiles:
  - {m: 128, n: 96, k: 32, limbs: true}
  - {m: 64, n: 128, k: 32, limbs: true, swap: true, sliced: [false, true]}
"""
DIRECTIONS = ["forward bias=1", "backward_data", "backward_weight"]


@pytest.mark.parametrize(
    "line",
    [
        *(f"gemm {each}" for each in GEMMS),
        *(f"conv {each} layout=nchw direction={DIRECTIONS[at % 3]}" for at, each in enumerate(CONVOLUTIONS)),
        *(f"conv {each} layout=nhwc direction={DIRECTIONS[at % 3]}" for at, each in enumerate(CONVOLUTIONS, 1)),
    ],
)
def test_f32_in_limbs(build_library, line):
    for data in ("integer", "random", "special"):
        assert check_all(build_library(LIMBS, "sm_90a"), parse_problem(line), data) >= 2


def each_f32_gemm(library, a, b):
    instances = library.instances(op="gemm")
    assert len(instances) == 4
    return [library.gemm(a, b, instance=each.name) for each in instances]


def test_limbs_keep_every_bit_of_either_input(build_library):
    """Random bits have every exponent, so also subnormals and numbers past the largest bf16."""
    library, identity = build_library(LIMBS, "sm_90a"), np.eye(96, dtype=np.float32)
    x = np.random.default_rng(0).integers(0, 2**32, (96, 96), np.uint32).view(np.float32)
    x[~np.isfinite(x)] = 0
    x[0, :5] = np.array([1, 0x7FFF, 0x807FFFFF, 0x7F7FFFFF, 0xFF7F8000], np.uint32).view(np.float32)
    for result in (*each_f32_gemm(library, x, identity), *each_f32_gemm(library, identity, x)):
        np.testing.assert_array_equal(result, x)


def test_limbs_multiply_infinities_as_f32_does(build_library):
    values = np.array([0, 1e-45, -1e-41, 1.001, -1e18, np.inf, -np.inf, np.nan], np.float32)
    with np.errstate(all="ignore"):
        expected, last_bits = np.outer(values, values), np.outer(np.spacing(abs(values)), abs(values).astype(float))
        slack = last_bits + last_bits.T + 2.0**-148
    for result in each_f32_gemm(build_library(LIMBS, "sm_90a"), values[:, None], values[None]):
        is_finite = np.isfinite(expected)
        np.testing.assert_array_equal(result[~is_finite], expected[~is_finite])
        assert (abs(result[is_finite] - expected[is_finite]) <= slack[is_finite]).all()


def test_limbs_err_no_more_than_f32_sums_do(build_library):
    """Where all terms are positive, sums that were cut short would drift."""
    a, b = np.random.default_rng(1).random((2, 128, 8192), np.float32)
    exact = a.astype(np.float64) @ b.T.astype(np.float64)
    in_turn = np.cumsum(a[:16, None] * b[None, :16], -1, np.float32)[..., -1]
    for result in each_f32_gemm(build_library(LIMBS, "sm_90a"), a, b.T):
        assert np.abs(result / exact - 1).max() <= np.abs(in_turn / exact[:16, :16] - 1).max()


WEIGHTS = """
defaults: {version: 1, op: gemm, kernel: hopper, specializations: [mnk_padding], repack: true}
---
name: every_code
dtypes: [f16]
weights: [u4, u8, f4e2m1, f8e4m3]
tiles: [{m: 24, n: 128, k: 64}]
---
name: large
dtypes: [bf16]
weights: [u4]
tiles: [{m: 128, n: 256, k: 64, group: 64}, {m: 64, n: 64, k: 128, group: 128, resident: 2}]
---
name: gated
dtypes: [bf16]
weights: [u4]
epilogues: ["silu(gate) * up", {formula: "silu(gate) * up", gating: pairs}]
tiles: [{m: 64, n: 128, k: 128, group: 128}]
"""


@pytest.mark.parametrize(
    "kind",
    [
        "dtype=f16 weight=u4 group=32 zeros=1",
        "dtype=f16 weight=u8 group=64 act_order=1 bias=1",
        "dtype=f16 weight=f4e2m1 group=32",
        "dtype=f16 weight=f8e4m3 group=128 alpha=2 beta=-1",
        "dtype=bf16 weight=u4 group=128 zeros=1 bias=1 activation=relu",
        "dtype=bf16 weight=u4",
        "dtype=bf16 weight=u4 group=128 epilogue='relu(gate) * up' bias=1",
        "dtype=bf16 weight=u4 group=128 zeros=1 epilogue='relu(gate) * up' gating=pairs",
    ],
)
@pytest.mark.parametrize("sizes", ["m=1 n=8 k=128", "m=300 n=1048 k=1152", "m=40 n=72 k=384 batch=150"])
def test_quantised_weights(build_library, sizes, kind):
    for data in ("integer", "random"):
        assert check_all(build_library(WEIGHTS, "sm_90a"), parse_problem(f"gemm {sizes} {kind}"), data) >= 1
