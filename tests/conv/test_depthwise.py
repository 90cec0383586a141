import random

import numpy as np
import pytest

import tilewright_codegen
from tilewright import ConvProblem, UnservedError, parse_problem
from tilewright.problems import DIRECTIONS
from tilewright_codegen.blueprint import derive
from tilewright_codegen.contract import Impossible, Request
from tilewright_codegen.targets import find_target

#: Short strips, so that small problems have several strips to a line and several turns to a filter.
SPEC = """
version: 1
op: conv
kernel: depthwise
targets: [gfx942, sm_80]
dtypes: [f16]
layouts: [nhwc]
directions: [forward, backward_data, backward_weight]
tiles:
  - {taps: 2, points: 3, vector: [1, 2], stride: [1, 3]}
"""


@pytest.fixture(scope="module")
def short_strips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("depthwise")
    (folder / "spec.yaml").write_text(SPEC)
    return tilewright_codegen.emulate(tilewright_codegen.generate(folder / "spec.yaml", folder / "lib"))


def depthwise(groups, rest):
    return parse_problem(f"conv c={groups} k={groups} groups={groups} {rest}")


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize(
    ("groups", "sizes", "taps", "vector"),
    [
        (24, "n=2 image=35x33 filter=3x3 pad=1 dtype=f16 layout=nhwc", 3, 4),
        (3, "n=3 image=40x37 filter=5x5 pad=2 layout=nchw", 5, 1),
        (64, "n=1 image=9x8 filter=5x4 stride=2x3 dilation=1x2 pad=2 dtype=f16 layout=nhwc", None, 8),
        (5, "n=2 image=3x4x5 filter=3x3x3 pad=1 layout=nhwc", None, 1),
    ],
)
def test_is_selected_and_agrees_with_pytorch(emulated, check_convolution, groups, sizes, taps, vector, direction):
    epilogue = "bias=1 activation=relu" if direction == "forward" else ""
    problem = depthwise(groups, f"{sizes} direction={direction} {epilogue}")
    instance = emulated.select(problem.replace(n=512))
    assert (instance.kernel, instance.tile.get("taps"), instance.tile["vector"]) == ("depthwise", taps, vector)
    check_convolution(emulated, problem, instance=instance.name)


@pytest.mark.parametrize("direction", DIRECTIONS)
def test_strips_agree_with_pytorch_on_random_problems(short_strips, check_convolution, direction):
    draw = random.Random(direction)
    strides = (1, 2, 4) if direction == "backward_data" else (1, 3)
    for _ in range(24):
        rank, groups = draw.randint(1, 2), draw.choice([1, 3, 6, 6, 38])
        keys = {key: tuple(draw.randint(0, 4) for _ in range(rank)) for key in ("pad", "pad_end")}
        keys["image"] = tuple(draw.randint(1, 12) for _ in range(rank))
        keys["filter"] = tuple(draw.randint(1, min(sum(padded), 9)) for padded in zip(*keys.values(), strict=True))
        keys["stride"] = tuple(draw.choice(strides) for _ in range(rank))
        keys |= {"n": draw.randint(1, 3), "c": groups, "k": groups, "groups": groups, "bias": direction == "forward"}
        problem = ConvProblem(dtype="f16", direction=direction, layout=draw.choice(["nchw", "nhwc"]), **keys)
        instance = draw.choice(short_strips.candidates(problem, "gfx942"))
        check_convolution(short_strips, problem, instance=instance.name)


@pytest.mark.parametrize("direction", DIRECTIONS)
def test_a_thread_takes_several_strips_of_a_large_problem(short_strips, check_convolution, direction):
    problem = depthwise(2, f"n=1 image=640000 filter=3 dtype=f16 direction={direction}")
    choice = short_strips.choose(problem, "sm_80")
    (steps,) = (each["value"] for each in choice.to_json()["launches"][0]["arguments"] if each["name"] == "steps")
    assert steps > 1
    check_convolution(short_strips, problem, target="sm_80")


def test_a_long_activation_reaches_every_pixel_of_a_strip(emulated, check_convolution):
    problem = depthwise(4, "n=1 image=3x16 filter=3x3 pad=1 layout=nhwc bias=1 activation=silu")
    check_convolution(emulated, problem, instance="gfx942.conv.depthwise.f32.nhwc.default.taps=3")


def test_an_infinity_meets_no_tap_or_pixel_that_only_fills_a_strip(short_strips):
    # Three taps fill one and a half turns, and four pixels one and a third strips.
    x, w, dy = np.float16([[[1, 1, 1, 1, 1, np.inf]]]), np.ones((1, 1, 3), np.float16), np.ones((1, 1, 4), np.float16)
    assert short_strips.conv(x, w, target="gfx942").tolist() == [[[3, 3, 3, np.inf]]]
    assert short_strips.conv_backward_weight(x, dy, w.shape, target="gfx942").tolist() == [[[4, 4, np.inf]]]


@pytest.mark.parametrize(
    ("rest", "reason"),
    [
        ("n=1 image=9x9 filter=3x3 dilation=2", "the dilation is 1x2x2"),
        ("n=1 image=9x9x9 filter=1x3x3", "only flat images"),
        ("n=1 image=9x9 filter=3x3 stride=2", "the stride along a strip is 2"),
        ("n=1 image=9x9 filter=3x3 stride=3 direction=backward_data", "the stride 3 is no power of two"),
        ("n=1 image=80x80 filter=80x80", "bytes of shared memory"),
        (f"n=1 image={2**26} filter=3", "an axis reaches over"),
        ("n=1 image=32768x32768 filter=3x3", "too many for 32-bit indices"),
    ],
)
def test_what_strips_refuse_goes_to_the_general_instance(emulated, rest, reason):
    problem = depthwise(4, rest)
    small = depthwise(4, f"n=1 image=9x9 filter=3x3 direction={problem.direction}")
    strips = next(each for each in emulated.candidates(small) if each.tile.get("taps") == 7)
    with pytest.raises(UnservedError, match=reason):
        emulated.choose(problem, instance=strips)
    assert any(each.kernel == "depthwise" and "taps" not in each.tile for each in emulated.candidates(problem))


@pytest.mark.parametrize(
    ("dtype", "direction", "tile", "message"),
    [
        ("f16", "forward", {"stride": 2}, "it needs taps"),
        ("i8", "forward", {"taps": 3}, "not i8"),
        ("f16", "backward_data", {"taps": 3, "stride": 2}, "stride must be 1, not 2"),
        ("f16", "forward", {"taps": 7, "stride": 2, "points": 14}, "meet 33 pixels"),
        ("f16", "forward", {"taps": 7, "vector": 8}, "about 176 registers"),
        ("f16", "backward_weight", {"taps": 12, "points": 2}, "over 44 sums"),
    ],
)
def test_an_impossible_strip_says_why(dtype, direction, tile, message):
    with pytest.raises(Impossible, match=message):
        derive(Request(find_target("gfx942"), "conv", "depthwise", dtype, dtype, "nhwc", "default", tile, direction))


def test_a_long_sum_of_i8_gradients_is_exact(tmp_path):
    spec = "{version: 1, op: conv, kernel: depthwise, targets: [sm_80], layouts: [nchw], tiles: [{}], "
    (tmp_path / "long.yaml").write_text(spec + "dtypes: [{in: i8, out: f32}], directions: [backward_weight]}")
    library = tilewright_codegen.emulate(tilewright_codegen.generate(tmp_path / "long.yaml", tmp_path / "lib"))
    x = np.full((2, 1, 256, 257), -128, np.int8)
    assert library.conv_backward_weight(x, x, (1, 1, 1, 1), out_dtype="f32").item() == x.size * 2**14
