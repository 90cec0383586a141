"""The launchers for GPUs: on stand-ins for their drivers, and on a real GPU."""

import ctypes
import runpy
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest

import tilewright
from tilewright_codegen.measure import memory
from tilewright_codegen.measure.verification.guarded import GuardedCheck

HERE = Path(__file__).parent
HIP_SPEC = """
    defaults: {version: 1, op: gemm, kernel: block_mma, targets: [gfx942], specializations: [mnk_padding]}
    ---
    {name: hip, dtypes: [f16], layouts: [rrr], repack: true, tiles: [{m: 32, n: 32, k: 32}]}
    ---
    {name: wide, dtypes: [f64], layouts: [rrr], tiles: [{m: 16, n: 16, k: 8, vector: 1}]}
    ---
    {name: tf32, dtypes: [f32], precision: tf32, layouts: [rrr], tiles: [{m: 16, n: 16, k: 8, vector: 1}]}
"""
HOPPER_SPEC = """
    defaults: {version: 1, kernel: hopper, targets: [sm_90a], dtypes: [f16], repack: true}
    ---
    {name: product, op: gemm, specializations: [mnk_padding], tiles: [{m: 64, n: 64, k: 64}]}
    ---
    {name: convolution, op: conv, layouts: [nhwc], tiles: [{m: 64, n: 64, k: 64}]}
"""
RESIDUAL_SPEC = """
    ---
    {name: residual, op: gemm, specializations: [mnk_padding], epilogues: [{formula: acc + r, operands: {r: full}}],
     tiles: [{m: 64, n: 64, k: 64}]}
"""


@pytest.fixture
def run_scenario(link_once, compile_program):
    def run(name, stand_in, folder):
        program = compile_program("gpu_gemm.c", link_once(folder), "-shared", "-fPIC")
        command = [sys.executable, HERE / "driver_scenarios.py", name, stand_in, folder, program]
        result = subprocess.run(command, capture_output=True, text=True, timeout=300)
        assert result.returncode == 0, result.stderr

    return run


@pytest.fixture
def hip_stand_in(gcc, tmp_path):
    source = runpy.run_path(HERE.parent / "devices/hip_stand_in.py")["library_source"]()
    stand_in = tmp_path / "libamdhip64-private.so"  # found only because the process has it
    subprocess.run([gcc, "-xc++", "-", "-shared", "-fPIC", "-o", stand_in], input=source, text=True, check=True)
    return stand_in


def test_hip_runs_on_the_second_gpu_and_in_a_graph_and_survives_failures(run_scenario, build_folder, hip_stand_in):
    run_scenario("hip", hip_stand_in, build_folder(HIP_SPEC))


def test_hip_keeps_the_digits_of_f64_and_rounds_to_tf32(run_scenario, build_folder, hip_stand_in):
    run_scenario("wide_types", hip_stand_in, build_folder(HIP_SPEC))


@pytest.fixture
def cuda_stand_in(gcc, tmp_path):
    pytest.importorskip("cuda.bindings")
    headers = [
        *Path(sysconfig.get_path("purelib")).glob("nvidia/*/include/cuda.h"),
        *Path("/usr/local").glob("cuda*/include/cuda.h"),
    ]
    if not headers or Path("/dev/nvidiactl").exists():
        pytest.skip("needs cuda.h, and no real driver")
    stand_in, flags = (
        tmp_path / "libcuda.so.1",
        ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", f"-I{headers[0].parent}"],
    )
    subprocess.run([gcc, HERE / "programs/cuda_stand_in.c", *flags, "-o", stand_in], check=True)
    return stand_in


def test_cuda_gets_the_launches_of_python(run_scenario, build_folder, cuda_stand_in):
    run_scenario("cuda", cuda_stand_in, build_folder(HOPPER_SPEC))


def test_under_enable_c_gives_cuda_the_launches_of_python(run_scenario, build_folder, cuda_stand_in):
    if not hasattr(pytest.importorskip("torch").Tensor, "__dlpack_c_exchange_api__"):
        pytest.skip("needs DLPack's C functions")
    run_scenario("enable", cuda_stand_in, build_folder(HOPPER_SPEC))


@pytest.mark.skipif(Path("/dev/kfd").exists(), reason="this machine has an AMD GPU")
def test_without_a_driver_a_plan_is_made_and_its_launch_says_why_not(build_folder, link_once, compile_program):
    linked = link_once(build_folder(HIP_SPEC))  # statically, since this process may have another libkernels.so
    c = ctypes.CDLL(compile_program("gpu_gemm.c", linked, "-shared", "-fPIC", static=True))
    c.tw_last_error.restype = ctypes.c_char_p
    assert c.gpu_gemm(None, 32, 32, 32, *map(ctypes.c_void_p, (1 << 40, 2 << 40, 3 << 40, 0))) == 3
    assert b"HIP" in c.tw_last_error()


@pytest.fixture(scope="module")
def on_hopper(build_folder, link_once, gcc):
    folder = build_folder(HOPPER_SPEC + RESIDUAL_SPEC)
    return tilewright.load(folder), link_once(folder, cc=gcc)


@pytest.mark.gpu("sm_90a")
@pytest.mark.parametrize(
    "line",
    [
        "gemm m=1000 n=1024 k=512 bias=1 alpha=2 beta=-1 activation=relu",
        "gemm m=64 n=64 k=4096",
        "gemm m=61 n=67 k=71 layout=ccc batch=3",
        'gemm m=200 n=136 k=64 epilogue="relu(skip + acc)" operands=skip:full',
        "conv n=4 c=64 k=64 image=14x14 filter=3 pad=1 stride=2 layout=nhwc",
        "conv n=2 c=64 k=72 image=9x9 filter=3 layout=nchw bias=1",
    ],
)
def test_plans_are_right_on_an_h100(on_hopper, c_plan, line):
    plan = c_plan(*on_hopper, f"{line} dtype=f16")
    assert GuardedCheck(plan.problem)(plan, repeats=2).fault is None


@pytest.mark.gpu("sm_90a")
def test_a_first_call_with_a_workspace_is_captured_on_an_h100(on_hopper, compile_program):
    from cuda.bindings import driver

    lib, linked = on_hopper
    c = ctypes.CDLL(compile_program("gpu_gemm.c", linked, "-shared", "-fPIC", static=True))  # nothing is loaded yet
    c.tw_last_error.restype = ctypes.c_char_p
    device = lib.plan("gemm m=61 n=67 k=71 dtype=f16").device
    a, b = (np.random.default_rng(0).integers(-3, 4, shape).astype(np.float16) for shape in ((61, 71), (71, 67)))
    out = np.full(61 * 67, np.nan, np.float16)
    addresses = [device.allocate(each.nbytes, 0) for each in (a, b, out)]

    def checked(result):
        assert not result[0], result
        return result[-1]

    checked(driver.cuCtxPushCurrent(device.context))
    stream = checked(driver.cuStreamCreate(1))
    for is_captured in (True, False):
        for address, array in zip(addresses, (a, b, out), strict=True):
            device.upload(address, array.ctypes.data, array.nbytes, 0)
        if is_captured:
            checked(driver.cuStreamBeginCapture(stream, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL))
        assert not c.gpu_gemm(None, 61, 67, 71, *map(ctypes.c_void_p, (*addresses, int(stream)))), c.tw_last_error()
        if is_captured:
            graph = checked(driver.cuStreamEndCapture(stream))
            checked(driver.cuGraphLaunch(checked(driver.cuGraphInstantiate(graph, 0)), stream))
        device.synchronize(int(stream))
        assert (memory.download(device, addresses[2], out.size, out) == (a.astype(np.float32) @ b).ravel()).all()
    checked(driver.cuCtxPopCurrent())
