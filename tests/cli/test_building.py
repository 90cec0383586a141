import json
import subprocess

import pytest

SPEC = """\
version: 1
op: gemm
kernel: block_mma
targets: [gfx90a, gfx942]
dtypes: f16
tiles:
  - {m: 64, n: 64, k: [32, 1024]}
"""


@pytest.fixture
def spec(tmp_path):
    (tmp_path / "[my] spec.yaml").write_text(SPEC)
    return tmp_path / "[my] spec.yaml"


def test_build_names_an_amd_instance_that_spills(run_cli, tmp_path):
    text = SPEC.replace("gfx90a, ", "").replace("f16", "f32\nlayouts: rrr")
    (tmp_path / "large.yaml").write_text(text + "  - {m: 384, n: 256, k: 4}\n")
    result = run_cli("build", tmp_path / "large.yaml", "--out", tmp_path / "lib")
    (warning,) = result.stderr.splitlines()
    assert result.returncode == 0
    assert "384x256x4 spills" in warning


def test_check_counts_instances_and_drops(run_cli, spec):
    counts = {"instances": 1, "dropped": {"too much shared memory": 1}}
    expected = {"instances": 2, "targets": {"gfx90a": counts, "gfx942": counts}}
    assert json.loads(run_cli("check", spec, "--json").stdout) == expected
    lines = run_cli("check", spec, "--target", "gfx942").stdout.splitlines()
    assert lines == ["gfx942: 1 instance", "  dropped 1: too much shared memory", "1 instance in all"]


def test_bad_input_exits_with_2_and_no_traceback(cli_command, spec):
    spec.write_text(SPEC.replace("f16", "f17"))
    result = subprocess.run([*cli_command, "check", spec], capture_output=True, text=True, check=False)
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.startswith(f"{spec}:5: unknown data type")
    assert len(result.stderr.splitlines()) == 1


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--target", "gfx9000"], "unknown target"),
        (["--jobs", "0"], "jobs"),
        (["--static"], "--workload"),
        (["--workload", "absent.txt"], "absent.txt"),
        (["--clang", "/absent/clang"], "cannot run /absent/clang"),
        (["--target", "gfx942", "--out", "/dev/null/lib"], "cannot write to /dev/null/lib"),
    ],
)
def test_build_refuses(run_cli, spec, tmp_path, options, words):
    result = run_cli("build", spec, "--out", tmp_path / "lib", *options)
    assert result.returncode == 2
    assert words in result.stderr


def test_generate_check_fails_on_a_stale_folder_and_writes_nothing(run_cli, spec, tmp_path):
    command = "generate", spec, "--out", tmp_path / "lib"
    assert run_cli(*command, "--check").returncode == 1
    assert not (tmp_path / "lib").exists()
    assert [run_cli(*command, *options).returncode for options in ([], ["--check"])] == [0, 0]
    source = next(tmp_path.glob("lib/sources/gfx942/block_mma*"))
    source.write_text("edited")
    result = run_cli(*command, "--check")
    assert (result.returncode, result.stderr) == (1, f"stale: {source}\n")
    assert source.read_text() == "edited"


def test_check_fails_where_a_named_target_gets_no_instance(run_cli, spec):
    result = run_cli("check", spec, "--target", "gfx942", "--target", "sm_90a")
    assert (result.returncode, "no instance for sm_90a" in result.stderr) == (2, True)
    assert run_cli("check", spec, "--target", "all").returncode == 0


def test_generate_keeps_what_a_workload_needs(run_cli, spec, tmp_path):
    spec.write_text(SPEC.replace("[32, 1024]", "[16, 32, 64]"))
    (tmp_path / "calls.txt").write_text("gemm m=64 n=64 k=16 dtype=f16")
    command = "generate", spec, "--target", "gfx942", "--workload", tmp_path / "calls.txt", "--out", tmp_path / "lib"
    assert json.loads(run_cli(*command, "--json").stdout)["instances"] == {"gfx942": 1}
    assert run_cli(*command, "--check").returncode == 0
