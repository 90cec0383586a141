"""Which target a GPU gets, from the toolchain and from a library."""

import dataclasses
import json

import pytest

import tilewright
import tilewright_codegen
from tilewright.manifest import Manifest
from tilewright.select.tuning import Record
from tilewright_codegen.library import tables

SPEC = """
{version: 1, op: gemm, kernel: block_mma, targets: nvidia, dtypes: f16, tiles: [{m: [32, 64], n: 64, k: 32}]}
---
{version: 1, op: gemm, kernel: cpu_packed, targets: cpu, dtypes: f32, tiles: [{m: 96, n: 256, k: 256}]}
"""
PROBLEM = tilewright.parse_problem("gemm m=4096 n=4096 k=64 dtype=f16")
SLOWER = ".gemm.block_mma.f16.rrr.default.32x64x32"


@pytest.fixture
def generated(tmp_path):
    (tmp_path / "spec.yaml").write_text(SPEC)
    return lambda targets: tilewright_codegen.generate(tmp_path / "spec.yaml", tmp_path / "lib", targets=targets).folder


def target_for_arrays(lib):
    return lib.sites.for_arrays(tilewright.devices.Location("cuda"), None)[0].target


@pytest.mark.parametrize(
    ("version", "target"),
    [
        ((7, 5), "sm_75"),
        ((8, 0), "sm_80"),
        ((8, 6), "sm_86"),
        ((8, 7), "sm_80"),
        ((8, 9), "sm_89"),
        ((9, 0), "sm_90a"),
        ((10, 3), "sm_100"),
        ((12, 1), "sm_120"),
    ],
)
def test_a_gpu_gets_its_own_target(nvidia_gpu, generated, version, target):
    nvidia_gpu(*version)
    assert [name for name in tilewright.load(generated("native")).targets if name.startswith("sm")] == [target]
    lib = tilewright.load(generated("nvidia"))
    assert target_for_arrays(lib) == lib.select(PROBLEM).target == target


def test_a_gpu_takes_the_nearest_target_that_it_runs(nvidia_gpu, generated):
    nvidia_gpu(8, 9)
    assert target_for_arrays(tilewright.load(generated("sm_80,sm_86,sm_120"))) == "sm_86"
    with pytest.raises(tilewright.UnservedError, match="runs sm_89"):
        target_for_arrays(tilewright.load(generated("sm_75,sm_120")))


@pytest.mark.parametrize("listed", [True, False], ids=["today", "released"])
@pytest.mark.parametrize("minor", [0, 6, 9])
def test_sm_80_runs_on_later_minor_versions_whether_or_not_its_manifest_says_so(nvidia_gpu, generated, minor, listed):
    nvidia_gpu(8, minor)
    manifest = Manifest(generated("sm_80"))
    if not listed:
        manifest.targets["sm_80"] = dataclasses.replace(manifest.targets["sm_80"], devices=(), aliases=())
    lib = tilewright.Library(manifest)
    assert (target_for_arrays(lib), lib.sites.device("sm_80").name) == ("sm_80", "Stand-in")


def test_a_rebuild_for_an_heir_keeps_the_bases_names_and_records(nvidia_gpu, generated, tmp_path, monkeypatch):
    nvidia_gpu(8, 9)
    folder = generated("sm_86,sm_89")
    lib = tilewright.load(folder)
    assert lib.select(PROBLEM, "sm_80").name == "sm_89.gemm.block_mma.f16.rrr.default.64x64x32"
    assert lib.instance("sm_80" + SLOWER).name == "sm_89" + SLOWER
    assert lib.choose(PROBLEM, "sm_86", instance="sm_80" + SLOWER).instance.name == "sm_86" + SLOWER

    (tmp_path / "tuned.jsonl").write_text(Record("Stand-in", PROBLEM, "sm_80" + SLOWER).to_line())
    choice = tilewright.load(folder, db=tmp_path / "tuned.jsonl").choose(PROBLEM)
    assert (choice.instance.name, choice.reason) == ("sm_89" + SLOWER, "tuned")

    monkeypatch.setattr(tables, "table_paths", lambda: [tmp_path / "tuned.jsonl"])
    choice = tilewright.load(generated("sm_89")).choose(PROBLEM)
    assert (choice.instance.name, choice.reason) == ("sm_89" + SLOWER, "shipped")


def test_a_library_knows_its_targets_products(generated, tmp_path):
    for lib in (
        tilewright.load(generated("sm_80,sm_90a")),
        tilewright_codegen.on_demand(tmp_path / "spec.yaml", targets="cpu"),
    ):
        assert [lib.select(PROBLEM, name).target for name in ("H100", "a100")] == ["sm_90a", "sm_80"]


def test_doctor_build_and_report_say_that_a_gpu_has_no_target(nvidia_gpu, run_cli, tmp_path, monkeypatch):
    nvidia_gpu(11, 0)
    (tmp_path / "spec.yaml").write_text(SPEC)
    build = "build", tmp_path / "spec.yaml", "--target", "native", "--out", tmp_path / "lib"

    def devices():
        return next(each for each in json.loads(run_cli("doctor", "--json").stdout) if each["name"] == "NVIDIA devices")

    built, reported = run_cli(*build), run_cli("report", "--out", tmp_path / "report.json")
    assert (devices()["found"], built.returncode, reported.returncode) == (False, 0, 2)
    for message in devices()["detail"], built.stderr, reported.stderr:
        assert message.count("sm_110 has no target") == message.count("sm_100.toml") == 1

    (tmp_path / "sm_110.toml").write_text('base = "sm_100"')  # as the message says
    monkeypatch.setenv("TILEWRIGHT_TARGETS", str(tmp_path))
    assert devices()["found"]
    assert "2 instances for sm_110" in run_cli("generate", *build[1:]).stdout
