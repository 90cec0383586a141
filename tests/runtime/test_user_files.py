"""The tuning file and the log: whatever their variables name, a call goes on and nothing is damaged."""

import numpy as np
import pytest

import tilewright
from tilewright.select.tuning import MOST_LINES, Record, parse_records

SPEC = """{version: 1, op: gemm, kernel: cpu_packed, targets: cpu, dtypes: f32, specializations: mnk_padding,
           tiles: [{m: 96, n: 256, k: 256}]}"""
PROBLEM = tilewright.parse_problem("gemm m=4 n=4 k=4")
ONES = np.ones((4, 4), "f")


@pytest.mark.parametrize("name", ["~tuned.jsonl", "~/tuned.jsonl"])
def test_a_tilde_is_read_as_a_shell_reads_it(build_library, tmp_path, monkeypatch, name):
    library = build_library(SPEC)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    record = Record(library.plan(PROBLEM).device.name, PROBLEM, library.instances()[0].name)
    (tmp_path / name.removeprefix("~/")).write_text(record.to_line())
    monkeypatch.setenv("TILEWRIGHT_TUNING_DB", name)
    assert (library.gemm(ONES, ONES) == 4).all()
    assert library.choose(PROBLEM).reason == "tuned"
    assert tilewright.load(library.manifest.folder, db=name).choose(PROBLEM).reason == "tuned"
    with pytest.raises(tilewright.LibraryError):
        tilewright.load("~no_such_library")


def test_a_tuning_file_past_the_limits_is_ignored_with_a_warning(build_folder, tmp_path):
    (tmp_path / "long.jsonl").write_text("x\n" * (MOST_LINES + 1))
    for db in (tmp_path / "long.jsonl", "/dev/zero"):
        with pytest.warns(tilewright.TilewrightWarning, match="past the limit"):
            assert (tilewright.load(build_folder(SPEC), db=db).gemm(ONES, ONES) == 4).all()


def test_records_are_read_with_any_line_ending_and_utf16_is_named():
    line = Record("device", PROBLEM, "instance").to_line()
    assert [number for number, _ in parse_records(f"\ufeff{line}\r{line}\r\n{line}\n".encode())[0]] == [1, 2, 3]
    assert "UTF-16" in parse_records(line.encode("utf-16"))[1][0][1]


@pytest.mark.parametrize("name", ["spec.yaml", "kernel.CPP", "tuned.jsonl.trials"])
def test_the_log_damages_no_other_file(build_library, tmp_path, monkeypatch, name):
    spec, workload = tmp_path / name, tmp_path / "calls.txt"
    spec.write_text(SPEC)
    workload.write_text("gemm m=1 n=1 k=1")
    library = build_library(SPEC)
    monkeypatch.setenv("TILEWRIGHT_LOG", str(spec))
    with pytest.warns(tilewright.TilewrightWarning, match="is not a log"):
        library.gemm(ONES, ONES)
    monkeypatch.setenv("TILEWRIGHT_LOG", str(workload))
    library.gemm(ONES, ONES)
    assert spec.read_text() == SPEC
    assert [tilewright.parse_problem(line).m for line in workload.read_text().splitlines()] == [1, 4]
