"""`tune` keeps to its budget, lets only right results win, and loses nothing that it has found."""

import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

import tilewright
import tilewright_codegen
from tilewright.select.tuning import Record, parse_records
from tilewright_codegen.measure.timing.disturbance import Timing
from tilewright_codegen.measure.tuning import session
from tilewright_codegen.measure.tuning.runners import RunnerLost, local_runners
from tilewright_codegen.measure.tuning.trials import Candidate, judged

PROBLEM = "gemm m=40 n=40 k=64"


def records(path):
    found, damaged = parse_records(path.read_bytes() if path.exists() else b"")
    assert not damaged
    return [record for _, record in found]


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture
def db(tmp_path):
    return tmp_path / "tuned.jsonl"


def test_a_fast_wrong_instance_never_wins_and_a_crash_or_hang_costs_only_itself(planted, db):
    library = tilewright.load(planted("right", "skips_most_of_k", "crashes", "hangs"))
    assert library.select(PROBLEM).name != "right"
    (result,) = tilewright_codegen.tune(library, [PROBLEM], budget=60, db=db)
    assert (result.instance, result.finished) == ("right", True)
    assert sorted(fault.split(":")[0] for fault in result.faults) == ["crashes", "hangs", "skips_most_of_k"]
    assert {record.instance for record in records(db)} == {"right"}
    assert (library.select(PROBLEM).name, library.choose(PROBLEM).reason) == ("right", "tuned")


def test_launch_parameters_are_searched_and_a_second_run_repeats_nothing(planted, db):
    library = tilewright.load(planted("slow"))
    (first,) = tilewright_codegen.tune(library, [PROBLEM, f"{PROBLEM} alpha=1 count=2"], budget=60, db=db)
    assert (first.count, first.tried, first.parameters) == (3, 2, {"passes": 1})
    written = db.read_text()
    (second,) = tilewright_codegen.tune(library, [PROBLEM], budget=60)
    assert (second.tried, second.parameters, second.finished) == (1, {"passes": 1}, True)
    assert db.read_text() == written


def test_the_budget_bounds_an_hours_work(planted, db):
    library = tilewright.load(planted("right", "slow"))
    workload = [f"gemm m={400 + size} n=400 k=1000" for size in range(500)]
    start = time.monotonic()
    results = tilewright_codegen.tune(library, workload, budget=3, db=db)
    assert time.monotonic() - start < 60  # loose, for a busy machine: the whole workload takes far longer
    assert sum(result.note == "the budget ended first" for result in results) > 400


@pytest.mark.parametrize(("budget", "measured"), [(0.001, False), (120, True)])
def test_a_budget_in_which_nothing_is_measured_is_reported(planted, run_cli, db, tmp_path, budget, measured):
    (tmp_path / "workload.txt").write_text(PROBLEM)
    result = run_cli("tune", tmp_path / "workload.txt", "--library", planted("right"), "--budget", budget, "--db", db)
    assert (result.returncode, bool(records(db))) == (0, measured)
    assert ("nothing was measured" in result.stderr) != measured
    assert "goes on from here" not in result.stdout


def test_time_goes_first_where_count_times_time_is_largest(planted, db):
    workload = ["gemm m=8 n=8 k=8 count=100", "gemm m=64 n=64 k=64", "gemm m=16 n=16 k=16 count=10000"]
    tilewright_codegen.tune(tilewright.load(planted("right")), workload, budget=120, db=db)
    assert list(dict.fromkeys(record.problem.m for record in records(db))) == [16, 64, 8]


def test_eight_tuners_on_one_file_lose_no_record_when_some_are_killed(planted, cli_command, db, tmp_path):
    tuners = []
    for tuner in range(8):
        workload = tmp_path / f"workload{tuner}.txt"
        workload.write_text(
            "".join(f"gemm m={8 + tuner} n={8 + size} k=8\n" for size in range(999 if tuner < 3 else 5))
        )
        options = "--budget", "300", "--db", db, "--library", planted("right")
        tuners.append(subprocess.Popen([*cli_command, "tune", workload, *options], stdout=subprocess.DEVNULL))
    try:
        for tuner in range(3):
            wait_for(lambda m=8 + tuner: f"m={m} ".encode() in (db.read_bytes() if db.exists() else b""))
            before = db.read_bytes()
            tuners[tuner].kill()
        assert [tuner.wait() for tuner in tuners] == [-signal.SIGKILL] * 3 + [0] * 5
    finally:
        for tuner in tuners:
            tuner.kill()
    assert db.read_bytes().startswith(before)
    sizes = {(record.problem.m, record.problem.n) for record in records(db)}
    assert sizes >= {(m, n) for m in range(11, 16) for n in range(8, 13)}


def test_search_compiles_a_sweep_and_writes_a_spec_that_gives_the_winners(run_cli, tmp_path):
    spec, workload, table = tmp_path / "sweep.yaml", tmp_path / "workload.txt", tmp_path / "table.jsonl"
    spec.write_text(
        "{version: 1, name: sweep, op: gemm, kernel: cpu_packed, targets: [cpu], dtypes: [f32], layouts: [rrr], "
        "specializations: [mnk_padding], tiles: [{m: [8, 16], n: 2048, k: 256}]}"
    )
    workload.write_text("gemm m=8 n=64 k=64")
    result = run_cli("tune", workload, "--budget", 120, "--search", spec, "--table", table, "--json")
    (report,) = json.loads(result.stdout)
    assert (result.returncode, report["tried"]) == (0, 2)
    assert list(tilewright_codegen.check(tmp_path / "sweep.winners.yaml").instances) == [report["instance"]]
    assert [record.instance for record in records(table)] == [report["instance"]]
    assert run_cli("tune", workload, "--budget", 1, "--search", spec, "--out", spec).returncode == 2


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--budget", 5), "name a tuning file"),
        (("--budget", 0, "--db", "tuned.jsonl"), "positive number"),
        (("--budget", 30, "--db", "workload.txt"), "not a tuning file"),
        (("--budget", 30, "--db", "."), "cannot write"),
    ],
)
def test_bad_options_are_refused_and_nothing_is_written(planted, run_cli, tmp_path, monkeypatch, options, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "workload.txt").write_text(PROBLEM)
    result = run_cli("tune", "workload.txt", "--library", planted("right"), *options)
    assert (result.returncode, cause in result.stderr) == (2, True)
    assert [path.read_text() for path in tmp_path.iterdir()] == [PROBLEM]


def test_a_cluster_goes_on_when_one_of_two_workers_is_killed(planted, db):
    distributed = pytest.importorskip("distributed")

    library = tilewright.load(planted("right", "slow"))
    workload = [f"gemm m={20 + size} n=20 k=20" for size in range(12)]
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with distributed.LocalCluster(n_workers=2, **options) as cluster, ThreadPoolExecutor(1) as thread:
        with distributed.Client(cluster, set_as_default=False) as client:
            _, busy_worker = min(client.run(os.getpid).items())
        tuning = thread.submit(tilewright_codegen.tune, library, workload, 120, db, scheduler=cluster.scheduler_address)
        wait_for(lambda: tuning.done() or (db.exists() and db.stat().st_size))
        assert not tuning.done(), tuning.result()
        os.kill(busy_worker, signal.SIGKILL)
        results = tuning.result()
    assert all(result.finished and result.instance and not result.faults for result in results)
    assert len({record.problem for record in records(db)}) == 12


def test_two_devices_share_the_work_and_the_survivor_takes_over_a_lost_job(planted, db, monkeypatch):
    jobs_of_the_second = []

    @contextmanager
    def two_devices(source, target):
        with local_runners(source, target) as first, local_runners(source, target) as second:

            def lost_at_its_third_job(job):
                jobs_of_the_second.append(job)
                if len(jobs_of_the_second) == 3:
                    raise RunnerLost
                return second.run[0](job)

            yield replace(first, run=[*first.run, lost_at_its_third_job])

    monkeypatch.setattr(session, "local_runners", two_devices)
    workload = [f"gemm m={20 + size} n=20 k=20" for size in range(12)]
    results = tilewright_codegen.tune(tilewright.load(planted("right")), workload, 120, db)
    assert len(jobs_of_the_second) == 3
    assert [(result.finished, result.tried) for result in results] == [(True, 2)] * 12


def record_line(m, instance="right"):
    return Record("some device", tilewright.parse_problem(f"gemm m={m} n=8 k=8"), instance, {}, 1.0).to_line() + "\n"


@pytest.mark.parametrize(
    ("options", "name", "content"),
    [
        ("--db new.jsonl --table kept.jsonl", "kept.jsonl", record_line(1)),
        ("--db new.jsonl --table notes.txt", "notes.txt", "# only a comment\n"),
        ("--db kept.jsonl --table ./kept.jsonl", "kept.jsonl", record_line(1)),
        ("--db kept.jsonl --table kept.jsonl.trials", "kept.jsonl", record_line(1)),
        ("--db manifest.json", "manifest.json", '{"format": "tilewright-library", "version": 1}'),
        ("--db package.json", "package.json", '{\n "version": 1\n}\n'),
        ("--db spec.yaml", "spec.yaml", "{version: 1, op: gemm}\n"),
        ("--db data.jsonl", "data.jsonl", '{"version": 1, "text": "a sample"}\n'),
        ("--db page.md", "page.md", f"A record\nlooks like\n{record_line(1)}"),
        ("--db new", "new.trials", "my clinical trials\n"),
        ("--search sweep.yaml --out both --db both", "sweep.yaml", "version: 1\n"),
    ],
)
def test_no_option_damages_a_file_of_another_kind(planted, run_cli, tmp_path, monkeypatch, options, name, content):
    monkeypatch.chdir(tmp_path)
    files = {"workload.txt": PROBLEM, name: content}
    for path, text in files.items():
        (tmp_path / path).write_text(text)
    result = run_cli("tune", "workload.txt", "--library", planted("right"), "--budget", 30, *options.split())
    assert (result.returncode, "another" in result.stderr) == (2, True)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == files


def test_a_second_search_keeps_the_first_ones_winners(run_cli, tmp_path, db):
    winners, table, found = tmp_path / "winners.yaml", tmp_path / "table.jsonl", []
    for m, specialization in ((8, "default"), (5, "mnk_padding")):
        (tmp_path / "sweep.yaml").write_text(
            "{version: 1, op: gemm, kernel: cpu_packed, targets: [cpu], dtypes: [f32], layouts: [rrr], "
            f"specializations: [{specialization}], tiles: [{{m: 8, n: 2048, k: 256}}]}}"
        )
        (tmp_path / "workload.txt").write_text(f"gemm m={m} n=2048 k=256")
        options = "--search", tmp_path / "sweep.yaml", "--out", winners, "--db", db, "--table", table, "--json"
        result = run_cli("tune", tmp_path / "workload.txt", "--budget", 120, *options)
        assert "skipped" not in result.stderr
        found.append(json.loads(result.stdout)[0]["instance"])
    assert list(tilewright_codegen.check(winners).instances) == found
    assert {record.instance for record in records(table)} == set(found)


@pytest.mark.parametrize(
    ("own", "champion", "waiting", "outcome"),
    [
        ((90, 91, 92), (100, 101, 102), 0, "wins"),
        ((100, 100, 100), (100, 100.5, 101), 0, "loses"),
        ((90, 95, 99), (91, 110, 112), 0, "loses"),  # within the champion's own noise
        ((100, 101, 102), (340, 350, 360), 0.5, "undecided"),  # a champion of two threads on cores that others use
        ((100, 101, 102), (110, 350, 360), 0, "undecided"),
        ((100, 200, 300), (2000, 2100, 2200), 0.5, "wins"),
        ((2000, 2100, 2200), (100, 200, 300), 0.5, "loses"),
    ],
)
def test_a_win_is_more_than_a_busy_machine_explains(own, champion, waiting, outcome):
    trial = judged(Candidate("new"), Timing(own, waiting), Timing(champion, waiting), 1, 2)
    assert ("wins" if trial.wins else "undecided" if trial.undecided else "loses") == outcome
    assert not trial.wins or 1 < trial.gain <= (5 if waiting else 101 / 91)


@pytest.mark.skipif(not Path("/proc/self/schedstat").exists(), reason="needs Linux's scheduler statistics")
def test_tuning_on_a_busy_core_warns_and_claims_no_gain_between_equals(planted, db):
    library, cores = tilewright.load(planted("right")), os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other:
            try:
                with pytest.warns(tilewright.TilewrightWarning, match="busy"):
                    (result,) = tilewright_codegen.tune(library, ["gemm m=200 n=200 k=200"], budget=120, db=db)
            finally:
                other.kill()
    finally:
        os.sched_setaffinity(0, cores)
    assert result.disturbed and result.before_us < 1.3 * result.time_us
