import json

import pytest

from tilewright_codegen import targets
from tilewright_codegen.inspect import description

SPEC = """
{version: 1, op: gemm, kernel: block_mma, targets: gfx942, dtypes: f16, tiles: [{m: [32, 64], n: 64, k: 32}]}
---
{version: 1, op: gemm, kernel: cpu_packed, targets: cpu, dtypes: f32, specializations: mnk_padding,
 tiles: [{m: 96, n: 256, k: 256}]}
"""


@pytest.fixture
def library(build_folder, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_LIBRARY", str(build_folder(SPEC)))
    return build_folder(SPEC)


@pytest.mark.parametrize(
    ("filters", "count"),
    [("", 3), ("--target cpu", 1), ("--target GFX942", 2), ("--dtype half", 2), ("--op conv", 0), ("--layout rcr", 0)],
)
def test_list_filters(run_cli, library, filters, count):
    assert len(json.loads(run_cli("list", "--json", *filters.split()).stdout)) == count


def test_an_unknown_layout_is_answered_with_those_of_both_operations(run_cli, library):
    result = run_cli("list", "--layout", "xyz")
    assert result.returncode == 2
    assert "rcr" in result.stderr and "nhwc" in result.stderr


def test_list_gives_paths_and_resources(run_cli, library):
    for instance in json.loads(run_cli("list", "--json", "--target", "gfx942").stdout):
        assert instance.keys() >= {"name", "op", "target", "kernel", "dtype", "layout", "specialization", "tile"}
        assert (library / instance["source"]).is_file()
        assert (library / instance["binary"]).read_bytes().startswith(b"\x7fELF")
        assert instance["resources"]["registers"] > 0
        assert instance["resources"]["shared_bytes"] >= (instance["tile"]["m"] + 64) * 32 * 2
        assert instance["name"] in run_cli("list").stdout


def test_select_gives_the_launches_and_why_the_others_lost(run_cli, library):
    problem = "gemm m=96 n=64 k=32 dtype=f16"
    choice = json.loads(run_cli("select", problem, "--target", "gfx942", "--json").stdout)
    assert (choice["instance"].endswith(".32x64x32"), choice["reason"], choice["workspace_bytes"]) == (True, "model", 0)
    (launch,), (rejected,) = choice["launches"], choice["rejected"]
    assert launch.keys() >= {"binary", "symbol", "grid", "block", "cluster", "attributes", "shared_bytes", "arguments"}
    assert launch["grid"] == [3, 1, 1]
    assert rejected["reason"] == "m = 96 is not a multiple of the tile's 64"
    assert rejected["reason"] not in run_cli("select", problem, "--target", "gfx942").stdout
    assert rejected["reason"] in run_cli("select", *problem.split(), "--target", "gfx942", "--explain").stdout


def test_an_unserved_problem_exits_with_1_and_still_explains(run_cli, library):
    result = run_cli("select", "gemm m=5 n=64 k=32 dtype=f16", "--target", "gfx942", "--json")
    report = json.loads(result.stdout)
    assert (result.returncode, report["instance"], len(report["rejected"])) == (1, None, 2)


@pytest.mark.parametrize(
    "command",
    [
        "select gemm m=5",
        "list --dtype f17",
        "list --target gfx9000",
        "list --library absent",
        "select gemm m=1 n=1 k=1 --target gfx94",
    ],
)
def test_bad_input_exits_with_2(run_cli, library, command):
    assert run_cli(*command.split()).returncode == 2


def test_doctor_tries_each_compiler_and_says_what_is_missing(run_cli, monkeypatch):
    def parts():
        return {part["name"]: part for part in json.loads(run_cli("doctor", "--json", "--library", "absent").stdout)}

    assert [parts()[name]["found"] for name in ("AMD compiler", "CPU devices", "library")] == [True, True, False]
    monkeypatch.setenv("TILEWRIGHT_CLANG", "/absent/clang")
    assert "cannot run /absent/clang" in parts()["AMD compiler"]["detail"]


def test_a_target_that_only_the_library_has(run_cli, library, monkeypatch, tmp_path):
    others = tuple(target for target in targets.all_targets() if target.name != "gfx942")
    for module in (targets, description):
        monkeypatch.setattr(module, "all_targets", lambda: others)
    name = run_cli("select", "gemm m=96 n=64 k=32 dtype=f16", "--target", "gfx942").stdout.split()[0]
    assert len(json.loads(run_cli("list", "--target", "gfx942", "--json").stdout)) == 2
    shown = run_cli("show", name).stdout
    assert "is not a multiple of the tile's 32" in shown and "registers" in shown
    assert run_cli("pack", "--name", "newer", "--out", tmp_path).returncode == 0
    assert run_cli("select", "gemm m=1 n=1 k=1", "--target", "gfx9421").returncode == 2
