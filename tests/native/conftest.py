import ctypes
import functools
import runpy
import shutil
import subprocess
from pathlib import Path

import pytest

import tilewright_codegen

PROGRAMS = Path(__file__).parent / "programs"
CPU_SPEC = """
    defaults: {version: 1, kernel: cpu_packed, targets: [cpu], dtypes: [f32], repack: true}
    ---
    name: product
    op: gemm
    specializations: [mnk_padding]
    epilogues:
      - acc
      - {formula: "where(0 < gate <= 0x10, -up, s) * 0.5 + skip", operands: {s: scalar, skip: full}}
    tiles: [{m: 96, n: 64, k: 64}]
    ---
    {name: doubles, op: gemm, dtypes: [f64], specializations: [mnk_padding], tiles: [{m: 96, n: 64, k: 64}]}
    ---
    name: groups
    op: grouped_gemm
    layouts: [rrr]
    specializations: [mnk_padding]
    weights: [u4]
    tiles: [{m: 4, n: 64, k: 64}]
    ---
    {name: experts, op: experts, layouts: [rr], specializations: [mnk_padding], weights: [u4],
     tiles: [{m: 4, n: 64, k: 64}]}
    ---
    {name: weights, op: gemm, specializations: [mnk_padding], weights: [u4], tiles: [{m: 4, n: 64, k: 64}]}
    ---
    {name: transposed, op: conv, directions: [backward_data], layouts: [nhwc], specializations: [default],
     repack: false, tiles: [{m: 96, n: 64, k: 64}]}
    ---
    {name: quantize, op: quantize, kernel: block_cast, dtypes: [{in: f32, out: f8e4m3}], tiles: [{}]}
    ---
    name: convolution
    op: conv
    layouts: [nhwc]
    epilogues: [{formula: "relu(acc + skip)", operands: {skip: full}}]
    tiles: [{m: 96, n: 64, k: 64}]
"""


@pytest.fixture(scope="session")
def script(root):
    """`script("c_choices")` gives the names of that file of benchmarks/."""
    return functools.cache(lambda name: runpy.run_path(root / f"benchmarks/{name}.py"))


@pytest.fixture(scope="session")
def cpu_folder(build_folder):
    return build_folder(CPU_SPEC, "cpu")


@pytest.fixture(scope="session")
def link_once(tmp_path_factory):
    """`link_once(folder, name, **options)` gives the output folder. Do not change it."""

    @functools.cache
    def link(folder, name="kernels", **options):
        out = tmp_path_factory.mktemp("linked")
        tilewright_codegen.link(folder, name, out, **options)
        return out

    return link


@pytest.fixture(scope="session")
def gcc():
    if not shutil.which("gcc"):
        pytest.skip("needs GCC")
    return "gcc"


@pytest.fixture
def compile_program(gcc, tmp_path):
    """Compiles a file of programs/ against the library `kernels` in a folder, and gives the result's path."""

    def compiled(name, linked, *flags, static=False):
        made = tmp_path / Path(name).stem
        library = [linked / "lib/libkernels.a", "-ldl"] if static else ["-lkernels", f"-Wl,-rpath,{linked}/lib"]
        folders = f"-I{linked}/include", f"-L{linked}/lib"
        strict = "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"
        command = [gcc, *strict, *flags, PROGRAMS / name, *folders, *library, "-lm", "-pthread", "-o", made]
        subprocess.run(command, check=True)
        return made

    return compiled


@pytest.fixture(scope="session")
def c_plan(script):
    """`c_plan(lib, linked, line, **options)` is Python's plan, but for its `launch`, which C plans and makes."""

    def plan(lib, linked, line, target=None, instance=None):
        ours, result = script("c_choices")["Linked"](linked, "kernels"), lib.plan(line, target, instance=instance)
        result.launch = functools.partial(_launch, ours, line, target, instance)
        return result

    return plan


class _Buffer(ctypes.Structure):
    _fields_ = [("name", ctypes.c_char_p), ("address", ctypes.c_void_p)]


def _launch(linked, line, target, instance, addresses, stream, scratch):
    c, plan = linked.c, ctypes.c_void_p()
    texts = (each and each.encode() for each in (line, target, instance))
    assert not c.tw_plan_create_with(linked.library, *texts, 1, 0, ctypes.byref(plan)), c.tw_last_error()
    size = c.tw_plan_workspace_bytes(plan)
    buffers = (_Buffer * len(addresses))(*((name.encode(), address) for name, address in addresses.items()))
    handles = map(ctypes.c_void_p, (scratch(size)[1] if size else 0, stream))
    assert not c.tw_plan_launch(plan, buffers, ctypes.c_size_t(len(buffers)), *handles), c.tw_last_error()
    c.tw_plan_destroy(plan)
