import json
import multiprocessing
import warnings

import numpy as np
import pytest

import tilewright
import tilewright_codegen
from tilewright import parse_problem
from tilewright.caching import CACHE_SIZE
from tilewright.select.tuning import Record, Table, append_record, parse_records

SPEC = """
version: 1
name: sweep
op: gemm
kernel: block_mma
targets: [gfx942]
dtypes: [f16]
layouts: [rrr]
specializations: [default, mnk_padding]
tiles:
  - {m: [64, 128], n: [64, 128], k: 32, vector: 8}
"""
PROBLEM = parse_problem("gemm m=4096 n=4096 k=512 dtype=f16")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("sweep")
    (root / "spec.yaml").write_text(SPEC)
    return tilewright_codegen.generate(root / "spec.yaml", root / "lib").folder


@pytest.fixture
def sweep(folder):
    return tilewright.load(folder)


@pytest.fixture
def loser(sweep):
    """An instance that takes any m and that the model does not pick."""
    return [each for each in sweep.candidates(PROBLEM) if each.specialization == "mnk_padding"][-1]


def test_ranking_on_arrays_agrees_with_exact_arithmetic(sweep):
    random = np.random.default_rng(0)
    for m, n, k in (8 * 2 ** random.integers(0, 9, (40, 3)) * random.integers(1, 4, (40, 3))).tolist():
        choices = sweep.choices(PROBLEM.replace(m=m, n=n, k=k))
        estimates = [choice.solution.estimate_us for choice in choices]
        assert estimates == pytest.approx(sorted(estimates))
        assert {choice.instance for choice in choices} == {
            each
            for each in sweep.instances()
            if each.specialization != "default" or not (m % each.tile["m"] or n % each.tile["n"] or k % 32)
        }


def test_only_contiguous_axes_need_alignment(sweep):
    assert sweep.select("gemm m=1471 n=256 k=512 dtype=f16").tile["vector"] == 8
    assert sweep.candidates("gemm m=256 n=1471 k=512 dtype=f16 layout=ccc")
    for line in ("m=256 n=1471 k=512", "m=64 n=64 k=64 align=2", "m=64 n=64 k=64 lda=68", "m=64 n=64 k=64 layout=rcr"):
        assert sweep.candidates(f"gemm {line} dtype=f16") == []
    with pytest.raises(tilewright.UnservedError, match="1471, is not a multiple of the vector width 8"):
        sweep.select("gemm m=256 n=1471 k=512 dtype=f16")


def test_every_loser_has_a_reason(sweep):
    reasons = dict(sweep.rejections(PROBLEM.replace(m=192)))
    assert len(reasons) == len(sweep.instances()) - 1
    assert "m = 192 is not a multiple of the tile's 128" in reasons.values()


def test_the_order_of_selection(folder, loser, tmp_path, monkeypatch):
    lib, db = tilewright.load(folder), tmp_path / "tuned.jsonl"
    best, second = lib.candidates(PROBLEM)[:2]
    assert (lib.select(PROBLEM), lib.choose(PROBLEM).reason) == (best, "model")
    append_record(db, Record("MI300X", PROBLEM.replace(alpha=3), loser.name, {"split_k": 2}))
    monkeypatch.setenv("TILEWRIGHT_TUNING_DB", str(db))
    choice = lib.choose(PROBLEM)
    assert (lib.select(PROBLEM), choice.reason, choice.solution.parameters["split_k"]) == (loser, "tuned", 2)
    monkeypatch.setenv("TILEWRIGHT_DISABLE", f"nothing*, {loser.name}")
    assert lib.select(PROBLEM) == best
    monkeypatch.setenv("TILEWRIGHT_INSTANCE", second.name)
    assert (lib.select(PROBLEM), lib.choose(PROBLEM).reason) == (second, "override")
    assert lib.choose(PROBLEM, instance=best.name).instance == best


def test_a_family_can_be_disabled(sweep, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_DISABLE", "block_mma")
    with pytest.raises(tilewright.UnservedError, match="TILEWRIGHT_DISABLE"):
        sweep.select(PROBLEM)


@pytest.mark.parametrize("unknown", [True, False])
def test_an_override_that_cannot_serve_warns_once(sweep, monkeypatch, unknown):
    monkeypatch.setenv("TILEWRIGHT_INSTANCE", "typo" if unknown else sweep.instances(specialization="default")[0].name)
    with pytest.warns(tilewright.TilewrightWarning, match="TILEWRIGHT_INSTANCE") as caught:
        reasons = {sweep.choose(PROBLEM.replace(m=m)).reason for m in (1, 3)}
    assert (reasons, len(caught)) == ({"model"}, 1)


def test_a_tuned_result_informs_nearby_shapes_only(folder, loser, tmp_path):
    append_record(tmp_path / "db", Record("MI300X", PROBLEM, loser.name))
    lib = tilewright.load(folder, db=tmp_path / "db")
    near = lib.choose(PROBLEM.replace(m=4090))
    assert (near.instance, near.near) == (loser, PROBLEM)
    assert lib.choose(PROBLEM.replace(m=40960)).near is None


@pytest.mark.parametrize(
    ("m", "n", "nearest"),
    [(64, 128, "wide"), (70, 70, "square"), (128, 128, "wide"), (32, 64, "square"), (31, 64, None), (512, 16, None)],
)
def test_the_nearest_record_is_within_a_factor_of_two_and_the_first_of_equals(m, n, nearest):
    sizes = {"wide": (64, 128), "square": (64, 64), "tall": (128, 64), "large": (128, 256)}
    table = Table(Record("MI300X", PROBLEM.replace(m=m, n=n), name) for name, (m, n) in sizes.items())
    found = table.nearest(PROBLEM.replace(m=m, n=n))
    assert (found and found.instance) == nearest


def test_bad_lines_are_skipped_with_one_warning(folder, loser, tmp_path):
    good = Record("MI300X", PROBLEM, loser.name).to_line()
    lines = ["\ufeff" + good, "", "<<<<<<< HEAD", good.replace(loser.name, "gone"), "[1]", good[:-9]]
    db = tmp_path / "db"
    db.write_bytes("\r\n".join(lines).encode() + b"\xff")
    append_record(db, Record("MI300X", PROBLEM.replace(k=32), loser.name))
    db.chmod(0o444)
    lib = tilewright.load(folder, db=db)
    with pytest.warns(tilewright.TilewrightWarning, match="skipped 4 lines") as caught:
        reasons = [lib.choose(problem).reason for problem in (PROBLEM, PROBLEM.replace(k=32))]
    assert (reasons, len(caught)) == (["tuned", "tuned"], 1)


def test_another_devices_records_are_left_alone(lib, tmp_path):
    problem = parse_problem("gemm m=4 n=4 k=4")
    name, device = lib.select(problem).name, lib.plan(problem).device.name
    for recorded_on, reason in (("another CPU", "model"), (device, "tuned")):
        append_record(tmp_path / "db", Record(recorded_on, problem, name))
        lib.use_tuning(tmp_path / "db")
        with warnings.catch_warnings(action="error"):
            assert lib.choose(problem).reason == reason


def write_records(path, writer):
    for m in range(100):
        append_record(path, Record(f"device {writer}", PROBLEM.replace(m=m), "instance"))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_concurrent_writers_lose_nothing(tmp_path):
    fork = multiprocessing.get_context("fork")
    writers = [fork.Process(target=write_records, args=(tmp_path / "db", writer)) for writer in range(4)]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    records, damaged = parse_records((tmp_path / "db").read_bytes())
    assert (len({record for _, record in records}), damaged) == (400, [])


def test_batch_invariant_choices_ignore_m(sweep):
    choices = [sweep.choose(PROBLEM.replace(m=m, k=8192), batch_invariant=True) for m in (1, 64, 100, 8192)]
    assert len({(choice.instance, *choice.solution.parameters.values()) for choice in choices}) == 1
    assert len({sweep.select(PROBLEM.replace(m=m, k=8192)) for m in (1, 64, 100, 8192)}) > 1


def test_batch_invariant_takes_any_a_and_out_where_an_axis_has_one_element():
    shipped = tilewright_codegen.on_demand()
    lies = ("", "lda=0", "lda=-3", "ldc=11 align=4")
    for sizes in ("n=1 k=1", "n=8 k=1", "n=1 k=8", "n=1 k=0"):
        assert len({shipped.select(f"gemm m=16 {sizes} {lie}", "cpu", batch_invariant=True) for lie in lies}) == 1


@pytest.mark.parametrize(
    ("line", "ending"),
    [
        ("gemm m=8 n=8 k=8 dtype=bf16", "only of f16"),
        ("gemm m=8 n=8 k=8 dtype=f16 out_dtype=f32", "only of f16 to f16"),
        ("conv n=1 c=8 k=8 image=8 filter=3 dtype=f16", "nor of any other type"),
    ],
)
def test_a_missing_type_is_told_with_the_types_that_there_are(sweep, line, ending):
    with pytest.raises(tilewright.UnservedError, match=f"on gfx942, {ending}$"):
        sweep.select(line)


def test_launch_records_are_plain_json(sweep):
    report = json.loads(json.dumps(sweep.choose(PROBLEM).to_json()))
    arguments = {each["name"]: each for each in report["launches"][0]["arguments"]}
    assert (arguments["alpha"]["value"], arguments["bias"]["buffer"]) == (1.0, None)
    assert {each.get("buffer") for each in arguments.values()} >= {"a", "b", "out"}


def test_remembered_choices_are_bounded(sweep):
    for m in range(1, CACHE_SIZE + 10):
        sweep.select(tilewright.GemmProblem(m=m, n=8, k=8, dtype="f16"))
    assert len(sweep._selected) <= CACHE_SIZE


@pytest.mark.parametrize("parameters", [{"split_k": 0}, {"split_k": -2}, {"block_order": 0}, {"unknown": 1}])
def test_launch_parameters_out_of_range_are_refused(sweep, parameters):
    with pytest.raises(tilewright.UnservedError, match="launch parameter"):
        sweep.choose(PROBLEM, parameters=parameters)


def test_batch_invariant_takes_a_very_long_k(lib):
    assert lib.select(f"gemm m=1 n=1 k={2**33}", batch_invariant=True).repack
