import re
import subprocess
import sys

import pytest

from tilewright_codegen.compile import Cache, CompileError, Toolchain, compile_source
from tilewright_codegen.compile.clang import find_clang
from tilewright_codegen.targets import find_target

QUALIFIER = {"cpu": "", "hip": "__attribute__((global))", "cuda": "__global__"}
TARGETS = ["cpu-avx2", "cpu-neon", "gfx942", "sm_80"]


def kernel(target, body="out[0] = out[index] * scale + out[1];"):
    if target.startswith("sm_"):
        pytest.importorskip("cuda.bindings")
    qualifier = QUALIFIER[find_target(target).kind]
    return f'extern "C" {qualifier} void scale(int index, float* out, float scale) {{ {body} }}'


@pytest.mark.parametrize("target", TARGETS)
def test_a_product_and_a_sum_are_not_fused(target):
    assembly = compile_source(kernel(target), target).assembly
    assert re.search(r"^\s*(vmulss|fmul|v_mul_f32|mul\.rn\.f32)", assembly, re.M)
    assert not re.search(r"^\s*(vfmadd|fmadd|v_fma|fma\.)", assembly, re.M)


def test_threads_may_make_a_process_s_first_compilations_together(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE", str(tmp_path))
    program = """
import sys
from concurrent.futures import ThreadPoolExecutor
from tilewright_codegen.compile import compile_source
print(sum(bool(each.data) for each in ThreadPoolExecutor(4).map(compile_source, sys.argv[1:], ["sm_80"] * 4)))
"""
    sources = [kernel("sm_80", f"out[{index}] = scale;") for index in range(4)]
    assert subprocess.check_output([sys.executable, "-c", program, *sources]).strip() == b"4"


@pytest.mark.parametrize("target", TARGETS)
def test_two_compilations_give_the_same_bytes(target):
    compiler = Toolchain().compiler(find_target(target))
    assert compiler.compile(kernel(target)).data == compiler.compile(kernel(target)).data


@pytest.mark.parametrize("target", ["gfx942", "sm_80"])
def test_the_report_has_arguments_shared_memory_and_scratch(target):
    body = """__attribute__((shared)) volatile float tile[100];
        volatile float stack[64];
        tile[index] = stack[index] = scale;
        out[0] = tile[3] + stack[index / 2];"""
    compiled = compile_source(kernel(target, body), target).kernels["scale"]
    assert compiled.arguments == [[0, 4], [8, 8], [16, 4]]
    assert compiled.resources.shared_bytes == 400
    assert compiled.resources.scratch_bytes >= 256
    assert compiled.resources.registers > 0


@pytest.mark.parametrize("target", TARGETS)
def test_an_error_carries_the_compilers_words(target):
    with pytest.raises(CompileError, match="no_such_name"):
        compile_source(kernel(target, "no_such_name();"), target)


def test_a_call_into_the_c_library_needs_asking_for():
    source = 'extern "C" float erff(float); extern "C" float f(float x) { return erff(x) + 1; }'
    with pytest.raises(CompileError, match="undefined symbol: erff"):
        compile_source(source, "cpu-avx2")
    assert list(compile_source(source, "cpu-avx2", imports=True).kernels) == ["f"]


def test_the_cache_tells_sources_flags_and_compilers_apart(tmp_path):
    zig = find_clang(None).compiler[0]
    own = tmp_path / "my clang"
    own.write_text(
        f'#!/bin/sh\ncase "$1" in -print-prog-name=*) echo "{tmp_path}/lld";; *) exec "{zig}" clang "$@";; esac'
    )
    (tmp_path / "lld").write_text(f'#!/bin/sh\nexec "{zig}" ld.lld "$@"')
    for script in own, tmp_path / "lld":
        script.chmod(0o755)
    toolchain, target, source = Toolchain(cache=Cache(tmp_path, 1 << 30)), find_target("cpu-avx2"), kernel("cpu-avx2")
    own_compiler = Toolchain(clang=str(own)).compiler(target)

    binary = toolchain.compile(source, toolchain.compiler(target))
    assert toolchain.cached(source, toolchain.compiler(target)) == binary
    assert toolchain.cached(source + " ", toolchain.compiler(target)) is None
    assert toolchain.cached(source, toolchain.compiler(target, ["-O1"])) is None
    assert toolchain.cached(source, own_compiler) is None
    assert own_compiler.compile(source).data == binary.data


def test_a_missing_clang_is_named():
    with pytest.raises(CompileError, match="cannot run /no/such/clang"):
        Toolchain(clang="/no/such/clang").compiler(find_target("gfx942"))
