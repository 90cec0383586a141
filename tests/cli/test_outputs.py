"""Each option that names a file replaces its own earlier output, and nothing else."""

import os

import pytest
from matplotlib.figure import Figure

import tilewright
from tilewright_codegen.measure.timing.benchmark import Result
from tilewright_codegen.measure.timing.plot import check_plot_path, plot

SPEC = """
{version: 1, op: gemm, kernel: block_mma, targets: gfx942, dtypes: f16, tiles: [{m: [32, 64], n: 64, k: 32}]}
---
{version: 1, op: gemm, kernel: cpu_packed, targets: cpu, dtypes: f32, specializations: mnk_padding,
 tiles: [{m: 96, n: 256, k: 256}]}
"""
BENCH = "bench workload.txt --no-peer --rounds 1 --plot"


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (f"{BENCH} mine.svg", "mine.svg"),
        (f"{BENCH} mine.png", "mine.png"),
        (f"{BENCH} mine.pdf", "mine.pdf"),
        ("show gfx942.gemm.block_mma.f16.rrr.default.32x64x32 --svg mine.svg", "mine.svg"),
        ("report workload.txt --target cpu --out mine.json", "mine.json"),
        ("pack --name mine --out .", "mine-1.0-py3-none-manylinux_2_28_{machine}.whl"),
    ],
)
def test_a_users_file_is_kept(build_folder, run_cli, tmp_path, monkeypatch, command, name):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TILEWRIGHT_LIBRARY", str(build_folder(SPEC)))
    (tmp_path / "workload.txt").write_text("gemm m=8 n=8 k=8")
    mine = tmp_path / name.format(machine=os.uname().machine)
    mine.write_text('<svg xmlns="http://www.w3.org/2000/svg">my own</svg>')
    words = [*command.split(), *["--library", build_folder(SPEC)] * command.startswith("report")]
    result = run_cli(*words)
    assert (result.returncode, "name another file" in result.stderr) == (2, True)
    assert "my own" in mine.read_text()
    if command.startswith(("show", "pack")):
        mine.unlink()
        assert [run_cli(*words).returncode for _ in range(2)] == [0, 0]


@pytest.mark.parametrize("suffix", ["svg", "png", "pdf"])
def test_a_plot_replaces_an_earlier_one(tmp_path, suffix):
    path = tmp_path / f"plot.{suffix}"
    plot([Result("gemm m=8 n=8 k=8", time_us=2, ratio=1.5, peer="peer")], path)
    check_plot_path(path)
    Figure().savefig(path)
    with pytest.raises(tilewright.ArgumentError, match="not a plot"):
        check_plot_path(path)
