import ctypes
import errno
import os
import re
import shutil
import subprocess
from importlib import resources
from pathlib import Path

import numpy as np
import pytest

import tilewright
from tilewright_codegen import generate
from tilewright_codegen.compile.clang import find_clang
from tilewright_codegen.export import export

CPU = """{version: 1, op: gemm, kernel: cpu_packed, targets: cpu, dtypes: f32, specializations: mnk_padding,
          repack: true, tiles: [{m: 48, n: 64, k: 256}]}"""
GPU = """{version: 1, op: gemm, kernel: %s, targets: %s, dtypes: f16, specializations: mnk_padding,
          repack: true, tiles: [{m: 128, n: 128, k: 64}]}"""
CONV = """{version: 1, op: conv, kernel: %s, targets: %s, dtypes: f16, layouts: nhwc, tiles: [{m: 64, n: 64, k: 64}]}"""
AWKWARD = "gemm m=100 n=33 k=1001 dtype=f16 bias=1 activation=relu"

needs_cxx = pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")


@pytest.fixture
def library(tmp_path):
    def make(spec):
        (tmp_path / "spec.yaml").write_text(spec)
        return tilewright.load(generate(tmp_path / "spec.yaml", tmp_path / "lib"))

    return make


def compile_as_the_header_says(header, *flags):
    """Gives the workspace's size."""
    text = header.read_text()
    subprocess.run([*re.search("Compile with: (.*)", text)[1].split(), *flags], cwd=header.parent, check=True)
    return int(re.search(r"_WORKSPACE_BYTES (\d+)", text)[1])


def integers(*shape):
    return np.random.default_rng(shape).integers(-2, 3, shape).astype("f")


@needs_cxx
def test_two_cpu_exports_link_together_and_are_right(library, tmp_path):
    opened, out = library(CPU), tmp_path / "out"
    export(opened, "gemm m=101 n=70 k=300 layout=rcr alpha=0.5 beta=2 bias=1 activation=relu", out, name="fused")
    export(opened, "gemm m=4 n=4 k=0", out, name="empty")
    sizes = [compile_as_the_header_says(out / f"{name}.h", "-fPIC") for name in ("fused", "empty")]
    subprocess.run(["c++", "-shared", "-fopenmp", "fused.o", "empty.o", "-o", "both.so"], cwd=out, check=True)
    both = ctypes.CDLL(out / "both.so")

    def call(function, *arrays):
        return function(*(array if array is None else ctypes.c_void_p(array.ctypes.data) for array in arrays))

    a, b, bias, workspace = integers(101, 300), integers(70, 300).T, integers(70), np.full(sizes[0] + 1, 0xFF, "B")
    guarded = integers(105, 70)
    expected = guarded.copy()
    assert call(both.fused, a.ravel()[1:], b, guarded[2:], bias, workspace) == errno.EINVAL
    assert call(both.fused, a, b, guarded[2:], bias, workspace) == 0
    expected[2:-2] = np.maximum(0.5 * a @ b + 2 * expected[2:-2] + bias, 0)
    np.testing.assert_array_equal(guarded, expected)
    assert workspace[-1] == 0xFF

    poisoned = np.full((4, 4), np.nan, "f")
    assert call(both.empty, None, None, poisoned, np.empty(sizes[1], "B")) == 0
    np.testing.assert_array_equal(poisoned, 0)


@pytest.mark.parametrize(("side", "word"), [("--cuda-device-only", "v_mfma"), ("--cuda-host-only", "hipLaunchKernel")])
def test_an_amd_export_compiles_against_the_headers_of_hip(library, tmp_path, side, word):
    headers = Path(os.environ.get("HIP_INCLUDE_DIR", "/opt/rocm/include"))
    if not (headers / "hip/hip_runtime_api.h").is_file():
        pytest.skip("needs HIP's headers, in /opt/rocm/include or HIP_INCLUDE_DIR")
    launcher = export(library(GPU % ("block_mma", "gfx942")), AWKWARD, tmp_path / "out")[0]
    flags = ["-x", "hip", f"--target={os.uname().machine}-linux-gnu", "--offload-arch=gfx942", "-nogpulib", "-nogpuinc"]
    includes = ["-isystem", resources.files("ziglang") / "lib/include", "-isystem", headers]
    command = [*find_clang(None).compiler, *flags, *includes, side, "-std=c++17", "-O3", "-S", launcher, "-o", "-"]
    assert word in subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


@needs_nvcc
def test_an_nvidia_export_compiles_with_nvcc(library, tmp_path):
    header = export(library(GPU % ("hopper", "sm_90a")), AWKWARD, tmp_path / "out")[1]
    assert compile_as_the_header_says(header) > 0
    assert b"cuTensorMapEncodeTiled" in header.with_suffix(".o").read_bytes()


@needs_nvcc
@pytest.mark.gpu("sm_90a")
@pytest.mark.parametrize("family", ["block_mma", "hopper"])
def test_an_nvidia_export_is_right(library, tmp_path, family):
    torch = pytest.importorskip("torch")
    header = export(library(GPU % (family, "sm_90a")), AWKWARD, tmp_path / "out")[1]
    workspace_bytes = compile_as_the_header_says(header, "-Xcompiler", "-fPIC")
    subprocess.run(["nvcc", "-shared", header.with_suffix(".o"), "-o", tmp_path / "gemm.so"], check=True)

    given = integers(100, 1001), integers(1001, 33), np.full((100, 33), np.nan), integers(33)
    a, b, out, bias = (torch.tensor(array, dtype=torch.float16, device="cuda") for array in given)
    workspace = torch.full((workspace_bytes,), 0xFF, dtype=torch.uint8, device="cuda")
    addresses = (ctypes.c_void_p(each.data_ptr()) for each in (a, b, out, bias, workspace))
    assert ctypes.CDLL(tmp_path / "gemm.so").tilewright_gemm(*addresses, None) == 0
    np.testing.assert_array_equal(out.cpu(), np.maximum(given[0] @ given[1] + given[3], 0))


@pytest.mark.parametrize(
    ("family", "target", "linker"),
    [
        pytest.param("cpu_packed", "cpu", ["c++", "-fopenmp"], marks=needs_cxx),
        pytest.param("hopper", "sm_90a", ["nvcc"], marks=[needs_nvcc, pytest.mark.gpu("sm_90a")]),
    ],
)
def test_an_exported_convolution_is_right(library, tmp_path, family, target, linker):
    torch = pytest.importorskip("torch")
    problem = "conv n=2 c=64 k=24 image=9x7 filter=3x2 stride=2x1 pad=1 dtype=f16 layout=nhwc"
    header = export(library(CONV % (family, target)), problem, tmp_path / "out", name="conv")[1]
    on_cpu = target == "cpu"
    workspace_bytes = compile_as_the_header_says(header, *([] if on_cpu else ["-Xcompiler"]), "-fPIC")
    subprocess.run([*linker, "-shared", header.with_suffix(".o"), "-o", tmp_path / "conv.so"], check=True)

    x, w = torch.tensor(integers(2, 64, 9, 7)), torch.tensor(integers(24, 64, 3, 2))
    expected, device = torch.conv2d(x, w, stride=(2, 1), padding=1), "cpu" if on_cpu else "cuda"
    given = x, w, torch.full_like(expected, torch.nan)
    buffers = [each.to(device, torch.float16, memory_format=torch.channels_last) for each in given]
    buffers.append(torch.full((workspace_bytes,), 0xFF, dtype=torch.uint8, device=device))
    addresses = [ctypes.c_void_p(each.data_ptr()) for each in buffers]
    assert ctypes.CDLL(tmp_path / "conv.so").conv(*addresses, *([] if on_cpu else [None])) == 0
    assert torch.equal(buffers[2].float().cpu(), expected)


@pytest.mark.parametrize(
    "name", ["", "../up", "f(); int g", "2x", "float", "new", "main", "free", "exp", "int32_t", "stdint"]
)
def test_a_name_that_is_no_identifier_is_refused(library, tmp_path, name):
    with pytest.raises(tilewright.ArgumentError, match="C identifier"):
        export(library(CPU), "gemm m=1 n=1 k=1", tmp_path / "out", name=name)


@needs_cxx
@pytest.mark.parametrize(("path", "dtype"), [("planar", "f32"), ("planar", "bf16"), ("depthwise", "f16")])
def test_each_direct_convolution_compiles_with_the_systems_compiler(library, tmp_path, path, dtype):
    layout, tile = ("nchw", "m: 32, n: 1024, k: 1024") if path == "planar" else ("nhwc", "m: 1024, n: 128, k: 32")
    kind = f"op: conv, kernel: cpu_packed, targets: cpu, dtypes: {dtype}, layouts: {layout}"
    opened = library(f"{{version: 1, {kind}, tiles: [{{{tile}, path: {path}}}]}}")
    problem = f"conv n=1 c=32 k=32 groups=32 image=9x9 filter=3 dtype={dtype} layout={layout}"
    header = export(opened, problem, tmp_path / "out")[1]
    compile_as_the_header_says(header, "-O0")
    assert b"tilewright_conv" in header.with_suffix(".o").read_bytes()
