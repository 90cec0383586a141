import pytest

import tilewright
import tilewright_codegen
from tilewright import UnservedError, parse_problem
from tilewright.select.tuning import Record, append_record
from tilewright_codegen.blueprint import derive
from tilewright_codegen.compile import compile_source
from tilewright_codegen.contract import Impossible, Request
from tilewright_codegen.targets import find_target

SPEC = """
version: 1
name: direct
op: conv
kernel: direct3x3
targets: [gfx942, sm_80]
dtypes: [f32]
layouts: [nchw]
directions: [forward, backward_data]
tiles:
  - {filters_per_wave: [1, 2], output_lines_per_wave: 2, limit_wave_count: [3, 0]}
  - {filters_per_wave: 3, output_lines_per_wave: 3, columns_per_lane: 4, vector: 2}
"""
RIVAL = """
version: 1
op: conv
kernel: block_mma
targets: [sm_90a]
dtypes: [f32]
layouts: [nhwc]
directions: [forward, backward_data]
repack: true
tiles:
  - {m: 128, n: 64, k: 16}
"""
WINDOW = "filter=3x3 pad=1"


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("direct3x3")
    (folder / "spec.yaml").write_text(SPEC)
    return tilewright_codegen.emulate(tilewright_codegen.generate(folder / "spec.yaml", folder / "lib"))


def blueprint(target, **tile):
    return derive(Request(find_target(target), "conv", "direct3x3", "f32", "f32", "nchw", "default", tile))


def point(instance):
    return tuple(instance.tile[key] for key in ("filters_per_wave", "output_lines_per_wave", "limit_wave_count"))


@pytest.mark.parametrize(("target", "wanted"), [("gfx942", (2, 2, 0)), ("sm_80", (3, 3, 0))])
@pytest.mark.parametrize(
    "sizes",
    [
        "n=1 c=1 k=1 image=1x2",
        "n=3 c=6 k=10 groups=2 image=7x10",
        "n=2 c=35 k=34 image=4x6",
        "n=1 c=3 k=2 image=3x1202",
    ],
)
def test_agrees_with_pytorch(library, check_convolution, target, wanted, sizes):
    for rest in ("", "bias=1 activation=relu", "bias=1 activation=silu", "direction=backward_data"):
        problem = parse_problem(f"conv {sizes} {WINDOW} {rest}")
        (instance,) = (each for each in library.candidates(problem, target) if point(each) == wanted)
        check_convolution(library, problem, instance=instance.name)


def test_an_odd_width_needs_single_loads(library, check_convolution):
    problem = parse_problem(f"conv n=2 c=5 k=4 image=5x7 {WINDOW}")
    check_convolution(library, problem, target="gfx942")
    assert {each.tile["vector"] for each in library.candidates(problem, "gfx942")} == {1}


@pytest.mark.parametrize(
    ("rest", "wanted"),
    [("c=64 k=64", (2, 2, 0)), ("c=8 k=12 groups=4", (1, 2, 0)), ("c=3 k=64 direction=backward_data", (1, 2, 0))],
)
def test_the_untuned_default(library, rest, wanted):
    assert point(library.select(f"conv n=64 image=56x56 {WINDOW} {rest}", "gfx942")) == wanted


def test_a_faster_patch_shows_its_own_time_and_still_follows_the_default(library):
    problem = f"conv n=64 c=64 k=66 image=48x48 {WINDOW}"
    first, second, *_ = (library.choose(problem, instance=each) for each in library.candidates(problem, "gfx942"))
    assert [point(first.instance), point(second.instance)] == [(2, 2, 0), (3, 3, 0)]
    assert second.solution.estimate_us < 0.8 * first.solution.estimate_us


def test_a_tuned_patch_is_not_followed_into_a_half_empty_wave(root, tmp_path):
    (tmp_path / "rival.yaml").write_text(RIVAL)
    specs = [root / "instance_specs/conv/direct3x3.yaml", tmp_path / "rival.yaml"]
    folder = tilewright_codegen.generate(specs, tmp_path / "lib", targets="sm_90a")
    patch = "direct3x3.f32.nchw.default.filters_per_wave=7.output_lines_per_wave=7.columns_per_lane=2.vector=2"
    for direction, op in {"forward": "conv", "backward_data": "conv_backward_data"}.items():
        problems = [f"conv n=64 c=256 k=256 image={side}x{side} {WINDOW} direction={direction}" for side in (14, 16)]
        problems.append(problems[0].replace("n=64", "n=60"))
        append_record(tmp_path / "db", Record("an H100", parse_problem(problems[0]), f"sm_90a.{op}.{patch}"))
        tuned = tilewright.load(folder, db=tmp_path / "db")
        assert [tuned.select(each, "sm_90a").kernel for each in problems] == ["direct3x3", "block_mma", "direct3x3"]


def test_the_environment_steers_it(emulated, monkeypatch):
    problem = f"conv n=1 c=8 k=8 groups=2 image=16x16 {WINDOW}"
    last = [each for each in emulated.candidates(problem) if each.kernel == "direct3x3"][-1]
    monkeypatch.setenv("TILEWRIGHT_INSTANCE", last.name)
    assert emulated.select(problem) == last
    monkeypatch.delenv("TILEWRIGHT_INSTANCE")
    monkeypatch.setenv("TILEWRIGHT_DISABLE", "direct3x3")
    assert emulated.select(problem).kernel != "direct3x3"


@pytest.mark.parametrize(
    ("rest", "reason"),
    [
        ("n=1 filter=3x3 pad=1 stride=2", "the stride is 1x2x2"),
        ("n=1 filter=5x5 pad=1", "the filter is 1x5x5"),
        ("n=1 filter=3x3 pad=1 pad_end=0", "the padding at the end is 0x0x0"),
        (f"n={2**30} filter=3x3 pad=1", "blocks; the limit is"),
    ],
)
def test_a_refusal_names_the_limit(library, rest, reason):
    instance = library.instances(target="gfx942", direction="forward")[0]
    with pytest.raises(UnservedError, match=reason):
        library.choose(f"conv c=4 k=4 image=8x8 {rest}", instance=instance)


def test_the_search_has_640_points_in_64_kernels(root):
    found = tilewright_codegen.check(root / "examples/direct3x3_search.yaml", "gfx942").instances.values()
    forward = [each for each in found if each.request.direction == "forward"]
    assert len(forward) == 640
    assert len({each.solution().launches[0].kernel.symbol for each in forward}) == 64


@pytest.mark.parametrize("target", ["gfx906", "gfx942", "sm_90a"])
def test_the_wave_limit_bounds_occupancy(target):
    machine = find_target(target)
    for limit in range(1, 8):
        limited = blueprint(target, limit_wave_count=limit)
        shared = limited.design.shape.weight_bytes + limited.solution().launches[0].shared_bytes
        assert machine.resident_blocks(limited.tile["threads"], 32, shared) == limit


@pytest.mark.parametrize("target", ["gfx942", "sm_90a"])
@pytest.mark.parametrize(("filters", "lines"), [(2, 2), (4, 4), (7, 5)])
def test_the_register_estimate_is_near_the_compilers_count(target, filters, lines):
    if target == "sm_90a":
        pytest.importorskip("cuda.bindings.nvrtc")
    chosen = blueprint(target, filters_per_wave=filters, output_lines_per_wave=lines)
    (launch,) = chosen.solution().launches
    used = compile_source(launch.source(), target).kernels[launch.kernel.symbol].resources
    assert 0.7 <= used.registers / chosen.tile["register_estimate"] <= 1.4
    assert used.scratch_bytes == 0


def test_the_estimate_rejects_a_point_before_it_is_compiled():
    with pytest.raises(Impossible, match="about 384 registers a lane; there are 256"):
        blueprint("gfx942", filters_per_wave=8, output_lines_per_wave=8, columns_per_lane=4)
