"""The HIP device, through the real hip-python, into a stand-in libamdhip64.so."""

import ctypes.util
import importlib.util
import math
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from tilewright_codegen.compile import compile_source

HERE = Path(__file__).parent
VERSION_7 = Path(sys.prefix, "hip-python-7")  # `make test` puts it there, beside the newest
SPEC = """
    version: 1
    name: hip
    op: gemm
    kernel: block_mma
    targets: [gfx942, gfx1100]
    dtypes: [f16]
    layouts: [rrr]
    specializations: [mnk_padding]
    repack: true
    tiles: [{m: 32, n: 32, k: 32}]
"""

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("hip"), reason="needs hip-python, which is for x86-64")


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    path = tmp_path_factory.mktemp("rocm") / "lib/libamdhip64.so"
    path.parent.mkdir()
    path.write_bytes(compile_source(runpy.run_path(HERE / "hip_stand_in.py")["library_source"](), "cpu-avx2").data)
    return path


@pytest.fixture(params=["newest", "7"])
def run_scenario(request, stand_in, build_folder):
    if request.param == "7" and not VERSION_7.is_dir():
        pytest.skip(f"needs hip-python 7 in {VERSION_7}")

    def run(name, **variables):
        environment = {key: value for key, value in os.environ.items() if not key.startswith(("ROCM_", "LD_LIBRARY"))}
        if request.param == "7":
            environment["PYTHONPATH"] = os.pathsep.join([str(VERSION_7), *sys.path])
        command = [sys.executable, HERE / "hip_scenarios.py", name, stand_in, build_folder(SPEC)]
        result = subprocess.run(command, env=environment | variables, capture_output=True, text=True, timeout=300)
        assert result.returncode == 0, result.stderr

    return run


def test_a_gemm_runs_on_the_second_gpu_and_leaves_the_first_current(run_scenario, stand_in):
    run_scenario("gemm", LD_LIBRARY_PATH=str(stand_in.parent))


def test_freed_memory_serves_only_its_stream_and_is_bounded(run_scenario, stand_in):
    run_scenario("memory", LD_LIBRARY_PATH=str(stand_in.parent))


def test_arrays_on_a_gpu_run_there_without_a_copy(run_scenario, stand_in):
    run_scenario("arrays_on_the_gpu", LD_LIBRARY_PATH=str(stand_in.parent))


def test_rocm_tensors_run_on_their_device_and_current_stream(run_scenario, stand_in):
    pytest.importorskip("torch")
    run_scenario("torch_tensors", LD_LIBRARY_PATH=str(stand_in.parent))


def test_failed_loads_allocations_and_launches_are_clear_errors(run_scenario, stand_in):
    run_scenario("failures", LD_LIBRARY_PATH=str(stand_in.parent))


def test_the_runtime_in_the_process_is_used_and_a_second_is_refused(run_scenario, stand_in):
    run_scenario("private_runtime", LD_LIBRARY_PATH=str(stand_in.parent), ROCM_PATH=str(stand_in.parents[1]))


def test_a_runtime_that_is_too_old_is_named(run_scenario, stand_in):
    run_scenario("old_runtime", LD_LIBRARY_PATH=str(stand_in.parent))


@pytest.mark.skipif(bool(ctypes.util.find_library("amdhip64")), reason="this machine has ROCm")
def test_without_rocm_the_error_says_what_to_do(run_scenario):
    run_scenario("no_runtime")


@pytest.mark.parametrize("sizes", ["m=32 n=32 batch=100000000", "m=3000000000 n=32", "m=32 n=32 batch=65536"])
def test_large_grids_keep_within_hips_limits(build_library, sizes):
    (launch,) = build_library(SPEC).choose(f"gemm k=32 dtype=f16 {sizes}", "gfx942").solution.launches
    assert math.prod(launch.grid) >= 65536
    assert launch.grid[0] * launch.block[0] < 2**32
    assert max(launch.grid[1:]) <= 65535
