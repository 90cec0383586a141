"""The check that no LDS access is outstanding at a barrier: on written assembly, and on the compiler's own."""

import re

import pytest

from tilewright_codegen.compile import CompileError, Toolchain, compile_source
from tilewright_codegen.compile.barriers import unordered_accesses
from tilewright_codegen.source.rendering import prelude_for
from tilewright_codegen.targets import all_targets, find_target

WRITE, READ, TO_LDS = "ds_write_b32 v0, v1", "ds_load_b32 v1, v0", "buffer_load_dwordx4 v0, s[0:3], 0 offen lds"
LOAD, WAIT = "buffer_load_dword v1, v0, s[0:3], 0 offen", "s_waitcnt lgkmcnt(0)"
SPLIT = "s_barrier_signal -1 | s_barrier_wait -1"
LEAVES_ONE = "; tilewright: 1 loads to LDS stay in flight"

SOUND = [
    f"{WRITE} | {WAIT} | s_barrier",
    f"{WRITE} | s_waitcnt vmcnt(3) lgkmcnt(0) | s_barrier",
    f"{WRITE} | s_waitcnt 0 | s_barrier",
    f"{WRITE} | s_waitcnt_lgkmcnt null, 0x0 | s_barrier",
    f"{WRITE} | ds_bpermute_b32 v2, v3, v4 | s_waitcnt lgkmcnt(1) | s_barrier",
    f"{LOAD} | s_load_dword s0, s[0:1], 0 | s_barrier",
    f".LBB0_1: | {WAIT} | s_barrier | {WRITE} | s_cbranch_scc1 .LBB0_1",
    f"s_cbranch_scc1 .LBB0_1 | {WRITE} | s_endpgm | .LBB0_1: | s_barrier",
    f"{READ} | s_wait_dscnt 0x0 | {SPLIT}",
    f"{READ} | s_wait_loadcnt_dscnt 0x300 | {SPLIT}",
    f"{READ} | s_wait_storecnt_dscnt 0x0 | {SPLIT}",
    f"{TO_LDS} | {LOAD} | s_waitcnt vmcnt(1) | s_barrier",
    f"{TO_LDS} | .LBB0_1: | {TO_LDS} | s_waitcnt vmcnt(1) | {LEAVES_ONE} | s_barrier | s_cbranch_scc1 .LBB0_1",
]
UNSOUND = [
    f"{WRITE} | s_barrier",
    f"{WRITE} | s_barrier | {WAIT}",
    f"{WRITE} | s_waitcnt vmcnt(0) | s_barrier",
    f"{WRITE} | s_waitcnt vmcnt(0) ; lgkmcnt(0) | s_barrier",
    f"{WRITE} | {WRITE} | s_waitcnt lgkmcnt(1) | s_barrier",
    f"{WRITE} | s_load_dword s0, s[0:1], 0 | s_waitcnt lgkmcnt(1) | s_barrier",  # the scalar load may finish first
    "flat_store_dword v[0:1], v2 | s_waitcnt vmcnt(0) | s_barrier",
    f"{WAIT} | .LBB0_1: | s_barrier | {WRITE} | s_cbranch_scc1 .LBB0_1",
    f"{WRITE} | s_cbranch_execz .LBB0_1 | {WAIT} | .LBB0_1: | s_barrier",
    f"{WRITE} | s_branch .LBB0_2 | .LBB0_1: | s_barrier | s_endpgm | .LBB0_2: | s_branch .LBB0_1",
    f"again: | s_barrier | {WRITE} | s_cbranch_scc1 again",
    f"1: s_barrier | {WRITE} | s_cbranch_scc1 1b",
    f"1: | {WRITE} | s_cbranch_scc1 1f | {WAIT} | 1: | s_barrier",
    f"{READ} | s_barrier_signal -1 | s_wait_dscnt 0x0 | s_barrier_wait -1",
    f"{READ} | s_wait_kmcnt 0x0 | s_wait_loadcnt 0x0 | {SPLIT}",
    f"{READ} | s_wait_loadcnt_dscnt 0x1 | {SPLIT}",
    f"{TO_LDS} | {WAIT} | s_barrier",
    "global_load_lds_dword v[0:1], off | s_waitcnt vmcnt(1) | s_barrier",
    f"{TO_LDS} | s_cbranch_scc1 .LBB0_1 | {LOAD} | .LBB0_1: | s_waitcnt vmcnt(1) | s_barrier",
    f".LBB0_1: | {TO_LDS} | {LEAVES_ONE} | s_barrier | s_cbranch_scc1 .LBB0_1",
    f"{TO_LDS} | {LEAVES_ONE} | s_barrier | s_barrier",
]


@pytest.mark.parametrize("program", SOUND + UNSOUND)
def test_every_path_is_followed(program):
    assembly = "".join(f"\t{line}\n" for line in ["kernel:", *program.split(" | "), "s_endpgm"])
    assert len(list(unordered_accesses(assembly))) == (program in UNSOUND)


LOOP = """
TW_KERNEL(256, 1) exchange(float* out, int count) {
    __attribute__((shared)) float s[512];
    const int t = thread_index();
    float v = out[t];
    for (int i = 0; i < count; ++i) {
        block_barrier();
        v += s[(i & 1) * 256 + (t ^ 77)];
        s[(~i & 1) * 256 + t] = v;
    }
    out[t] = v;
}
"""
SOURCE = prelude_for(LOOP, "hip") + LOOP


@pytest.mark.parametrize("target", [each.name for each in all_targets() if each.kind == "hip"])
def test_a_barrier_at_the_head_of_a_loop_waits(target):
    assembly = compile_source(SOURCE, target).assembly
    assert re.search(r"(lgkmcnt\(0\)|dscnt (0|0x0))\s+(;.*\s+)*s_barrier", assembly[assembly.index("Loop Header") :])


@pytest.mark.parametrize("target", ["gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201"])
def test_without_its_explicit_wait_that_loop_is_refused_and_not_cached(target):
    source, toolchain = SOURCE.replace("    await_shared();\n", ""), Toolchain()
    with pytest.raises(CompileError, match=r"outstanding at a barrier: `ds_(write|store)_b32 .* on line \d+"):
        compile_source(source, target)
    assert toolchain.cached(source, toolchain.compiler(find_target(target))) is None


def test_a_kernel_releases_the_next_only_after_its_own_wait():
    prelude = prelude_for("follow_previous_kernel();", "cuda")
    assert re.findall(r"griddepcontrol\.(\w+)", prelude) == ["wait", "launch_dependents"]
