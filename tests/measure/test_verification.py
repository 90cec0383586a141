"""`verify` passes a sound kernel, and catches each planted fault without losing sight of the other instances."""

import hashlib
import json
import re

import pytest

import tilewright
from tilewright_codegen import generate
from tilewright_codegen.measure.opening import Source
from tilewright_codegen.measure.verification import Options, cases_of, verify

SYMPTOMS = {
    "drops_the_tail_of_k": "elements are wrong",
    "ignores_lda": "elements are wrong",
    "reads_out_with_beta_0": "is nan",
    "returns_early_at_k_0": "k=0",
    "rounds_to_bf16": "elements are wrong",
    "loses_nan": "not nan",
    "writes_between_rows": "bytes outside out",
    "writes_past_the_end": "bytes outside out",
    "writes_to_an_input": "wrote into the buffer of a",
    "multiplies_padding_by_0": "is nan",
    "reads_past_an_input": "crashed: Segmentation fault",
    "wrong_under_one_parameter": "passes=1)",
    "changes_between_runs": "other bits",
    "crashes": "crashed",
    "accepts_nothing": "accept none",
}


@pytest.fixture(scope="module")
def reports(planted):
    names = (*SYMPTOMS, "right")
    return {report.instance: report for report in verify(Source(planted(*names)), names, Options())}


def test_a_sound_kernel_passes_after_all_the_others_failed(reports):
    assert reports["right"].correct
    assert reports["right"].runs >= 25


@pytest.mark.parametrize(("name", "symptom"), SYMPTOMS.items())
def test_a_planted_fault_is_caught(reports, name, symptom):
    assert not reports[name].correct
    assert symptom in str(reports[name].failures[0])


def test_a_hang_is_reported_and_the_command_fails(planted, run_cli):
    result = run_cli("verify", "--library", planted("hangs", "right"), "--timeout", 1.5, "--every", 99, "--json")
    hangs, right = json.loads(result.stdout)
    assert (result.returncode, right["correct"]) == (1, True)
    assert "no answer in 1.5 s" in hangs["failures"][0]["fault"]


def test_verifying_nothing_is_an_error(planted, run_cli):
    result = run_cli("verify", "no*such", "--library", planted("hangs", "right"))
    assert result.returncode == 2
    assert "nothing was verified" in result.stderr


def test_cases_are_as_awkward_as_the_rules_allow(tmp_path):
    spec = tmp_path / "spec.yaml"
    spec.write_text(
        "{version: 1, name: t, op: gemm, kernel: block_mma, targets: [gfx942], dtypes: [f16], layouts: [rrr], "
        "specializations: [default, mnk_padding], tiles: [{m: 64, n: 128, k: 32, vector: [1, 8]}]}"
    )
    library = tilewright.load(generate(spec, tmp_path / "lib"))

    def problems(specialization, vector):
        (instance,) = (
            each for each in library.instances(specialization=specialization) if each.tile["vector"] == vector
        )
        return [case.problem for case in cases_of(library, instance)]

    def sizes(found):
        return {(problem.m, problem.n, problem.k) for problem in found}

    assert {(65, 129, 33), (63, 127, 31), (1, 1, 1), (65, 129, 0)} <= sizes(problems("mnk_padding", 1))
    assert {problem.align for problem in problems("mnk_padding", 1)} == {2, 16}
    assert {(65, 136, 40), (1, 8, 8)} <= sizes(problems("mnk_padding", 8))
    assert all((m % 64, n % 128, k % 32) == (0, 0, 0) for m, n, k in sizes(problems("default", 8)))
    assert len(problems("default", 8)) >= 25


def test_a_fault_that_the_emulator_reports_fails_only_its_instance(tmp_path, run_cli):
    spec = tmp_path / "spec.yaml"
    spec.write_text(
        "{version: 1, name: t, op: gemm, kernel: block_mma, targets: [gfx942], dtypes: [f16], layouts: [rrr], "
        "specializations: [mnk_padding], tiles: [{m: 64, n: 64, k: [16, 32], threads: 256}]}"
    )
    folder = generate(spec, tmp_path / "lib").folder
    manifest = json.loads((folder / "manifest.json").read_text())
    path = manifest["instances"][0]["source"]
    without_barriers = re.sub(rb"(?m)^ +block_barrier\(\);", b"", (folder / path).read_bytes())
    (folder / path).write_bytes(without_barriers)
    manifest["files"][path] |= {"sha256": hashlib.sha256(without_barriers).hexdigest(), "bytes": len(without_barriers)}
    (folder / "manifest.json").write_text(json.dumps(manifest))
    run_cli("seal", folder)
    result = run_cli("verify", "--library", folder, "--emulate", "--every", 9, "--json")
    assert (result.returncode, [report["correct"] for report in json.loads(result.stdout)]) == (1, [False, True])


@pytest.mark.parametrize("specialization", ["default", "mnk_padding"])
@pytest.mark.parametrize("tile", ["m: 64, n: 64, k: 3, vector: 8", "m: 20, n: 300, k: 5, vector: 64"])
def test_a_tile_that_is_no_multiple_of_its_vector_has_cases(tmp_path, tile, specialization):
    (tmp_path / "spec.yaml").write_text(
        "{version: 1, op: gemm, kernel: cpu_packed, targets: cpu, dtypes: f32, layouts: [rrr, crr], "
        f"specializations: {specialization}, tiles: [{{{tile}}}]}}"
    )
    library = tilewright.load(generate(tmp_path / "spec.yaml", tmp_path / "lib"))
    assert all(len(cases_of(library, instance)) > 20 for instance in library.instances())
