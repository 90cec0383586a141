import errno
import json
import os
import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from jsonschema import Draft202012Validator

import tilewright
from tilewright_codegen import build, check, generate
from tilewright_codegen.compile import CompileError, Toolchain
from tilewright_codegen.compile.clang import CpuCompiler
from tilewright_codegen.kernels import family_names
from tilewright_codegen.library import draft, folder, order
from tilewright_codegen.library.compiling import compile_kernels
from tilewright_codegen.library.schema import manifest_schema

CPU = "{version: 1, op: gemm, kernel: cpu_packed, targets: cpu, dtypes: f32, specializations: mnk_padding, tiles: %s}"
GPU = "{version: 1, op: gemm, kernel: block_mma, targets: gfx942, dtypes: f16, tiles: [{m: 64, n: 64, k: 32}]}"
ONE, TWO = CPU % "[{m: 96, n: 256, k: 256}]", CPU % "[{m: [48, 96], n: 256, k: 256}]"


@pytest.fixture
def spec(tmp_path):
    def write(text):
        (tmp_path / "spec.yaml").write_text(text)
        return tmp_path / "spec.yaml"

    return write


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE", str(tmp_path / "cache"))


def contents(path):
    return {str(each.relative_to(path)): each.read_bytes() for each in path.rglob("*") if each.is_file()}


def multiplies(library):
    a, b = np.arange(35, dtype="f").reshape(5, 7), np.arange(21, dtype="f").reshape(7, 3)
    return np.array_equal(library.gemm(a, b), a @ b)


def test_only_what_changed_is_compiled_again(spec, tmp_path, empty_cache, monkeypatch):
    out = tmp_path / "lib"
    assert build(spec(ONE), out).compiled == 2  # with the thread pool
    assert build(spec(TWO), out).compiled == 1
    assert build(spec(TWO), tmp_path / "other").compiled == 0

    pool = draft.pool_source()
    monkeypatch.setattr(draft, "pool_source", lambda: pool + "// edited\n")
    monkeypatch.setattr(order, "_code_digest", lambda: "edited")
    assert build(spec(TWO), out).compiled == 1
    monkeypatch.setattr("tilewright_codegen.compile.clang._COMMON_FLAGS", ("-std=c++17", "-O2"))
    assert build(spec(ONE), out).compiled == 2


def test_a_build_with_no_change_derives_nothing_and_mends_damage(spec, tmp_path, monkeypatch):
    first = build(spec(ONE), tmp_path / "lib")
    before = contents(first.folder)
    with monkeypatch.context() as patch:
        patch.delattr(order, "expand")
        assert build(spec(ONE), first.folder) == replace(first, compiled=0)
    next(first.folder.rglob("*.so")).write_bytes(b"damaged")
    build(spec(ONE), first.folder)
    assert contents(first.folder) == before


def test_builds_in_other_folders_with_other_caches_are_identical(spec, tmp_path, cli_command):
    path = spec(f"{ONE}\n---\n{GPU}")
    build(path, tmp_path / "here")
    environment = os.environ | {"TILEWRIGHT_CACHE": str(tmp_path / "cache"), "PYTHONHASHSEED": "7"}
    commands = [[*cli_command, "build", path.name, "--out", out, "--jobs", "1"] for out in ("one", "deep/two")]
    sharing_a_cache = [subprocess.Popen(command, cwd=tmp_path, env=environment) for command in commands]
    assert [process.wait() for process in sharing_a_cache] == [0, 0]
    assert contents(tmp_path / "here") == contents(tmp_path / "one") == contents(tmp_path / "deep/two")


def test_generate_needs_no_compiler_and_repeats_its_bytes(spec, tmp_path, monkeypatch):
    monkeypatch.delattr(Toolchain, "compiler")
    one, two = (generate(spec(GPU), tmp_path / name).folder for name in ("one", "two"))
    assert contents(one) == contents(two)
    (instance,) = tilewright.load(one).instances()
    assert instance.binary is None
    assert "mfma" in (one / instance.source).read_text()


def test_a_compiler_error_names_the_kernel_and_leaves_the_old_library(spec, tmp_path, monkeypatch):
    out = build(spec(ONE), tmp_path / "lib").folder
    before = contents(out)
    monkeypatch.setattr(draft, "pool_source", lambda: "not C++")
    with pytest.raises(CompileError, match=r"(?s)tw_pool_v1_launch does not compile for cpu-.*not C\+\+"):
        build(spec(TWO), out)
    assert contents(out) == before


@pytest.mark.parametrize("room", range(5))
def test_a_disk_that_fills_at_any_file_leaves_a_whole_library(spec, tmp_path, monkeypatch, room):
    out = build(spec(ONE), tmp_path / "lib").folder
    syncs = iter(range(room))

    def sync(descriptor):
        if next(syncs, None) is None:
            os.ftruncate(descriptor, 1)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(folder.FolderError, match="No space left"):
        patch.setattr(os, "fsync", sync)
        build(spec(CPU % "[{m: 48, n: 256, k: 256}]"), out)
    assert multiplies(tilewright.load(out))
    assert contents(build(spec(ONE), out).folder) == contents(build(spec(ONE), tmp_path / "fresh").folder)


def test_a_build_killed_before_the_manifest_is_swapped_leaves_the_old_library(spec, tmp_path):
    out = build(spec(ONE), tmp_path / "lib").folder
    before = contents(out)
    script = """if True:
        import os, sys, tilewright_codegen
        def stop(event, arguments):
            if event == "os.rename" and str(arguments[1]).endswith("manifest.json"):
                os.kill(os.getpid(), 9)
        sys.addaudithook(stop)
        tilewright_codegen.build(*sys.argv[1:])"""
    killed = subprocess.run([sys.executable, "-c", script, spec(TWO), out], check=False)
    assert killed.returncode == -signal.SIGKILL
    assert len(contents(out)) > len(before)
    assert len(tilewright.load(out).instances()) == 1
    assert multiplies(tilewright.load(out))
    assert contents(build(spec(ONE), out).folder) == before


def test_a_library_loaded_before_a_rebuild_works_or_raises(spec, tmp_path):
    out = build(spec(ONE), tmp_path / "lib").folder
    used, unused = tilewright.load(out), tilewright.load(out)
    assert multiplies(used)
    build(spec(CPU % "[{m: 48, n: 256, k: 256}]"), out)
    assert multiplies(used)
    with pytest.raises(tilewright.Error, match=r"missing.*load it again"):
        multiplies(unused)


def test_arguments_are_checked_against_the_compilers_metadata(spec):
    kernel = next(iter(draft.Draft(check(spec(GPU)).instances).kernels.values()))
    launch = replace(kernel.launch, arguments=kernel.launch.arguments[:-1])
    with pytest.raises(CompileError, match="but the compiler has"):
        compile_kernels([replace(kernel, launch=launch)], Toolchain())
    with pytest.raises(CompileError, match="does not define other"):
        compile_kernels([replace(kernel, symbol="other")], Toolchain())


def test_resources_count_shared_memory_that_depends_on_the_problem(build_library):
    pytest.importorskip("cuda.bindings")
    spec = GPU.replace("block_mma", "hopper").replace("gfx942", "sm_90a").replace("k: 32", "k: 64, stages: 4")
    library = build_library(spec)
    (instance,) = library.instances()
    assert 4 * (64 + 64) * 64 * 2 <= instance.resources["shared_bytes"] <= 232_448


def test_a_target_that_the_specs_lack_is_refused(spec, tmp_path):
    with pytest.raises(tilewright.Error, match="no instance for sm_80: their targets are gfx942"):
        generate(spec(GPU), tmp_path / "lib", targets=["gfx942", "sm_80"])
    assert not (tmp_path / "lib").exists()


def test_a_cluster_that_loses_a_worker_builds_the_same_library(spec, tmp_path, empty_cache, monkeypatch):
    distributed = pytest.importorskip("distributed")
    path = spec(CPU % "[{m: [24, 48, 72, 96], n: 256, k: 256}]")
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, monkeypatch.context() as patch:
        patch.delattr(CpuCompiler, "compile")  # only the workers can compile
        victims = [cluster.workers[0].pid]

        def kill_one(done, total):
            if victims and done < total:
                os.kill(victims.pop(), signal.SIGKILL)

        report = build(path, tmp_path / "spread", scheduler=cluster.scheduler_address, progress=kill_one)
    assert (report.compiled, victims) == (5, [])
    monkeypatch.undo()
    assert contents(report.folder) == contents(build(path, tmp_path / "local").folder)


def test_manifests_meet_the_published_schema(root, build_folder):
    published = json.loads((root / "docs/manifest.schema.json").read_text())
    assert published == manifest_schema(), "run `make generated`"
    Draft202012Validator.check_schema(published)
    validator = Draft202012Validator(published)
    for library in (root / "generated/sample", build_folder(f"{ONE}\n---\n{GPU}")):
        manifest = json.loads((library / "manifest.json").read_text())
        validator.validate(manifest)
    manifest["instances"][0]["binary"] = "../outside.so"
    assert not validator.is_valid(manifest)


def test_the_tracked_sample_is_current_and_has_every_family(root):
    report = generate(root / "examples/sample.yaml", root / "generated/sample", check=True)
    assert report.stale == (), "run `make generated`"
    assert {instance.kernel for instance in tilewright.load(report).instances()} == set(family_names())
