"""The commands take a formula as a shell, a workload and a table deliver it."""

import ctypes
import json
import re
import shutil
import subprocess

import numpy as np
import pytest

import tilewright
import tilewright_codegen
from tilewright_codegen.workloads import read_workload

PLAIN = """{version: 1, op: gemm, kernel: cpu_packed, targets: cpu, dtypes: f32, specializations: mnk_padding,
            repack: true, tiles: [{m: 48, n: 64, k: 256}]%s}"""
FUSED = PLAIN % ', epilogues: [{formula: "relu(acc * s + skip)", operands: {s: scalar, skip: full}}]'
SIZES = "gemm m=20 n=30 k=40"


def test_run_takes_a_formula_whose_quotes_the_shell_took(build_folder, run_cli):
    formula = "epilogue=relu(acc * s + Skip)", "operands=s:scalar:0.5,Skip:full"
    result = run_cli("run", *SIZES.split(), *formula, "--library", build_folder(FUSED), "--rounds", 1, "--json")
    report = json.loads(result.stdout)
    assert (report["correct"], report["checked_elements"]) == (True, 600)
    assert 'epilogue="relu(acc * s + Skip)"' in report["problem"]


def test_bench_sets_a_formula_and_changes_a_problem_that_has_one(build_folder, run_cli, tmp_path):
    (tmp_path / "calls.txt").write_text(f'{SIZES}\n{SIZES} batch=2 epilogue="acc + r" operands=r:full')
    changes = "--set", "epilogue=relu(acc * s + r)", "--set", "operands=s:scalar:2,r:full k=8"
    options = "--library", build_folder(FUSED), "--rounds", 1, "--no-peer", "--json"
    results = json.loads(run_cli("bench", tmp_path / "calls.txt", *changes, *options).stdout)["results"]
    assert [(each["correct"], " k=8 " in each["problem"], "s + r" in each["problem"]) for each in results] == [
        (True, True, True)
    ] * 2


def test_a_table_may_have_formulas(tmp_path):
    rows = ["m,n,k,dtype,epilogue,operands", '8,8,8,f16,"clamp(acc, 0, S) + s","S:scalar:6, s:full"', "8,8,8,f16,,"]
    (tmp_path / "calls.csv").write_text("\n".join([*rows, "8,8,8,f16,acc * 1 0,", '8,8,8,f16,"acc"" m=""9",']))
    workload = read_workload([tmp_path / "calls.csv"])
    assert [entry.problem.epilogue for entry in workload.entries] == ["clamp(acc, 0, S) + s", ""]
    assert [line.malformed for line in workload.skipped] == [True, True]


def test_a_search_compiles_a_formula_into_its_tiles_and_its_winners_serve_it(run_cli, tmp_path):
    line = f'{SIZES} epilogue="silu(gate) * up" gating=pairs'
    (tmp_path / "sweep.yaml").write_text(PLAIN % "")
    (tmp_path / "calls.txt").write_text(line)
    result = run_cli("tune", tmp_path / "calls.txt", "--search", tmp_path / "sweep.yaml", "--budget", 120, "--json")
    built = tilewright_codegen.generate(tmp_path / "sweep.winners.yaml", tmp_path / "lib")
    choice = tilewright.load(built, db=tmp_path / "sweep.winners.jsonl").choose(line)
    assert (choice.instance.name, choice.reason) == (json.loads(result.stdout)[0]["instance"], "tuned")


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_an_export_takes_operands_whatever_their_names(build_folder, run_cli, tmp_path):
    problem = f'{SIZES} epilogue="relu(acc * float + error)" operands=float:scalar:f32,error:full'
    run_cli("export", problem, "--library", build_folder(FUSED), "--name", "fused", "--out", tmp_path)
    header = (tmp_path / "fused.h").read_text()
    assert "void* out, const void* operand_0, const void* error, void* workspace)" in header
    command = [word for word in re.search("Compile with: (.*)", header)[1].split() if word != "-c"]
    subprocess.run([*command, "-O1", "-shared", "-fPIC", "-o", "fused.so"], cwd=tmp_path, check=True)
    a, b, out = (
        np.random.default_rng(0).integers(-3, 4, shape).astype("f") for shape in ((20, 40), (40, 30), (20, 30))
    )
    expected, scale = np.maximum(a @ b * 0.5 + out, 0), np.array([0.5], "f")
    workspace = np.empty(int(re.search(r"_BYTES (\d+)", header)[1]) + 1, "B")
    addresses = (ctypes.c_void_p(each.ctypes.data) for each in (a, b, out, scale, out, workspace))
    assert ctypes.CDLL(tmp_path / "fused.so").fused(*addresses) == 0
    np.testing.assert_array_equal(out, expected)


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
@pytest.mark.parametrize("number", ["-inf", "nan"])
def test_a_number_that_is_not_finite_is_written_as_cxx_and_json_allow(build_folder, run_cli, tmp_path, number):
    problem, folder = f'{SIZES} epilogue="relu(acc * s + r)" operands=s:scalar:{number},r:full', build_folder(FUSED)
    (launch,) = json.loads(run_cli("select", problem, "--library", folder, "--json").stdout)["launches"]
    assert {each["name"]: each.get("value") for each in launch["arguments"]}["operand_0_value"] == number
    run_cli("export", problem, "--library", folder, "--name", "fused", "--out", tmp_path)
    command = re.search("Compile with: (.*)", (tmp_path / "fused.h").read_text())[1].split()
    subprocess.run([*command, "-fsyntax-only"], cwd=tmp_path, check=True)
