"""`run` and `bench` report figures that follow from each other, and none for a wrong result."""

import json
import statistics
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

import tilewright
from tilewright.devices import Location
from tilewright.manifest.launches import ArgumentPacker
from tilewright_codegen import build
from tilewright_codegen.measure import timing
from tilewright_codegen.measure.verification.stage import Stage
from tilewright_codegen.targets import find_target


@pytest.fixture(scope="module")
def library(planted):
    return planted("right", "skips_most_of_k", "crashes", "hangs")


def test_run_reports_a_right_result_with_its_speed(library, run_cli):
    result = run_cli("run", "gemm m=20 n=30 k=40", "--library", library, "--instance", "right", "--rounds", 1, "--json")
    report = json.loads(result.stdout)
    assert (result.returncode, report["instance"], report["correct"], report["checked_elements"]) == (
        0,
        "right",
        True,
        600,
    )
    assert 0 < report["max_error"] < 1e-4
    assert report["tflops"] == pytest.approx(2 * 20 * 30 * 40 / report["time_us"] / 1e6)
    assert report["gbps"] == pytest.approx(4 * (800 + 1200 + 600) / report["time_us"] / 1e3)


@pytest.mark.parametrize("instance", ["skips_most_of_k", "crashes"])
def test_run_fails_on_a_wrong_result_and_gives_no_time(library, run_cli, instance):
    result = run_cli("run", "gemm", "m=20", "n=30", "k=40", "--library", library, "--instance", instance)
    assert result.returncode == 1
    assert "WRONG" in result.stdout and "TFLOP/s" not in result.stdout


def test_a_problem_too_large_for_memory_is_no_wrong_result(library, run_cli, tmp_path):
    problem = "gemm m=16000000 n=16000000 k=1"  # its output is larger than an address space
    result = run_cli("run", problem, "--library", library, "--instance", "right")
    assert (result.returncode, result.stdout) == (2, "")
    assert "out of memory" in result.stderr

    (tmp_path / "workload.txt").write_text(f"{problem}\ngemm m=9 n=9 k=9")
    options = "--kernel", "right", "--no-peer", "--rounds", 1, "--json"
    result = run_cli("bench", tmp_path / "workload.txt", "--library", library, *options)
    too_large, small = json.loads(result.stdout)["results"]
    assert "out of memory" in too_large["fault"] and small["correct"]


def test_bench_times_beside_the_peer_and_lists_what_it_could_not_run(library, run_cli, tmp_path):
    workload, plot = tmp_path / "workload.txt", tmp_path / "plot.svg"
    workload.write_text("gemm m=9 n=9 k=9 dtype=f16\ngemm m=9 n=9 k=9 alpha=2\ngemm m=20 n=30 k=40")
    options = "--kernel", "righ?", "--set", "dtype=f32", "--rounds", 1, "--plot", plot, "--json"
    result = run_cli("bench", workload, "--library", library, *options)
    report = json.loads(result.stdout)
    first, unserved, last = report["results"]
    assert (result.returncode, report["failed"], unserved["time_us"]) == (1, 1, None)
    assert (first["peer"], first["instance"]) == ("numpy.matmul", "right")
    assert last["ratio"] == pytest.approx(last["peer_time_us"] / last["time_us"])
    assert report["mean_ratio"] == pytest.approx(statistics.geometric_mean([first["ratio"], last["ratio"]]))
    assert "m=20 n=30 k=40" in plot.read_text()


def test_a_mistyped_problem_stops_bench_before_it_starts(library, run_cli, tmp_path):
    (tmp_path / "workload.txt").write_text("gemm m=9 n=9 k=9\ngemm m=9 n=9")
    result = run_cli("bench", tmp_path / "workload.txt", "--library", library)
    assert (result.returncode, result.stdout) == (2, "")
    assert "workload.txt:2" in result.stderr


@pytest.mark.parametrize("words", ["beta=0.5", "lda=-2100 ldc=70001", "align=4"])
def test_a_sampled_check_tells_right_from_wrong(library, words):
    problem = tilewright.parse_problem(f"gemm m=300 n=20 k=2001 {words}")
    right, wrong = (tilewright.load(library).plan(problem, instance=name) for name in ("right", "skips_most_of_k"))
    with Stage(right.device) as stage:
        staged = stage.place(problem, sets=2)
        verdict = staged.check(right, reads=100_000)
        assert verdict.correct and 4 <= verdict.elements < 6000
        assert not staged.check(wrong, reads=100_000).correct


def test_the_floor_and_the_rotation_on_an_h100():
    h100 = find_target("sm_90a")
    large, skinny = (
        tilewright.parse_problem(f"gemm {sizes} dtype=f16") for sizes in ("m=4096 n=2048 k=4096", "m=8 n=2048 k=9224")
    )
    assert (round(timing.floor_us(large, h100), 1), round(timing.floor_us(skinny, h100), 1)) == (86.1, 12.7)
    assert timing.operand_sets(skinny, h100) * 2 * 2048 * 9224 > 2 * h100.l2_bytes


def test_bench_marks_what_a_table_chose_and_can_leave_tables_out(run_cli, tmp_path):
    spec, workload = tmp_path / "spec.yaml", tmp_path / "workload.txt"
    spec.write_text(
        "{version: 1, op: gemm, kernel: cpu_packed, targets: cpu, dtypes: f32, specializations: mnk_padding, "
        "tiles: [{m: 96, n: 256, k: 256}]}"
    )
    workload.write_text("gemm m=20 n=20 k=20")
    folder = build(spec, tmp_path / "lib", workload=workload).folder
    workload.write_text("gemm m=20 n=20 k=20\ngemm m=21 n=20 k=20\ngemm m=200 n=20 k=20")

    def choices(*options):
        lines = run_cli(
            "bench", workload, "--library", folder, "--no-peer", "--rounds", 1, *options
        ).stdout.splitlines()
        return [line.split()[-2] for line in lines[1:4]], "chose for 2 of 3" in lines[-1]

    assert choices() == (["shipped", "near", "model"], True)
    assert choices("--no-tables") == (["model"] * 3, False)


@pytest.mark.parametrize("target", ["sm_90a", "gfx942"])
def test_on_a_gpu_a_foreign_kernel_follows_each_call_of_each_side(target):
    if target == "sm_90a":
        pytest.importorskip("cuda.bindings")
    events = []

    class Recorder:
        place, targets = Location("cuda"), (target,)

        def launcher(self, manifest, _target, launch):
            assert manifest.read(launch.binary).startswith(b"\x7fELF")
            assert not launch.attributes
            return lambda addresses, stream: events.append((ArgumentPacker(launch)(addresses), stream))

        def allocate(self, _size, _stream):
            return 512

        def synchronize(self, _stream):
            events.clear()

        @contextmanager
        def stopwatch(self, enqueue):
            enqueue(7)
            captured.append(events.copy())
            yield lambda: 6e-6

    captured, foreign = [], ((512).to_bytes(8, "little"), 7)
    sides = {name: lambda index, stream, name=name: events.append((name, index, stream)) for name in ("ours", "peer")}
    times = timing.median_times_us(sides, SimpleNamespace(device=Recorder(), sets=[{}, {}]), estimate_us=1000)
    assert captured == [[(name, 0, 7), foreign, (name, 1, 7), foreign] for name in sides]
    assert times == pytest.approx({"ours": 3, "peer": 3})


def test_bench_times_a_baseline_beside_the_library(planted, run_cli, tmp_path):
    (tmp_path / "workload.txt").write_text("gemm m=20 n=30 k=40")
    folders = "--library", planted("right"), "--baseline", planted("right")
    report = json.loads(
        run_cli("bench", tmp_path / "workload.txt", *folders, "--no-peer", "--rounds", 1, "--json").stdout
    )
    (result,) = report["results"]
    assert report["baseline_mean_ratio"] == pytest.approx(result["baseline_time_us"] / result["time_us"])
