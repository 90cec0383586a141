"""What `show` reads from compiled code, and what it must find in the main tiles for gfx942."""

import json
import re
from xml.etree import ElementTree

import numpy as np
import pytest

import tilewright
import tilewright_codegen
from tilewright_codegen.emulator.kernel import EVENTS, EmulatedKernel
from tilewright_codegen.inspect import describe
from tilewright_codegen.inspect.conflicts import trace_block
from tilewright_codegen.inspect.layouts import layout_panels
from tilewright_codegen.inspect.main_loop import find_main_loop
from tilewright_codegen.kernels.block_mma import banks, operand
from tilewright_codegen.targets import find_target

SPEC = """
version: 1
name: shown
op: gemm
kernel: {kernel}
targets: [{target}]
dtypes: [f16]
layouts: [{layout}]
specializations: [{specialization}]
tiles: [{tile}]
"""


@pytest.fixture
def one_instance(tmp_path):
    def generate(target, tile, layout="rcr", specialization="default", kernel="block_mma"):
        spec = SPEC.format(target=target, tile=tile, layout=layout, specialization=specialization, kernel=kernel)
        (tmp_path / "spec.yaml").write_text(spec)
        lib = tilewright.load(tilewright_codegen.generate(tmp_path / "spec.yaml", tmp_path / "lib"))
        return lib, lib.instances()[0]

    return generate


@pytest.mark.parametrize("layout", ["rcr", "rrr"])
@pytest.mark.parametrize("m", [128, 256])
def test_the_main_loop_on_gfx942_is_lean(one_instance, m, layout):
    found = describe(*one_instance("gfx942", f"{{m: {m}, n: 128, k: 32, threads: 256, stages: 1}}", layout))
    loop = found.main_loop
    assert loop.count("matrix") == m * 128 * 32 // (16 * 16 * 16) // 4
    assert loop.kinds["global load"] == {"buffer_load_dwordx4": (m + 128) * 32 * 2 // 16 // 256}
    # The compiler divides through a reciprocal, or by a constant through a high product.
    assert not [opcode for counts in loop.kinds.values() for opcode in counts if re.search("rcp|div|mul_hi", opcode)]
    assert loop.vector_per_matrix <= 0.75
    assert found.bank_conflicts["main loop reads"] == 0
    assert found.occupancy.waves_per_simd >= 2
    assert (found.resources.spill_bytes, found.resources.scratch_bytes) == (0, 0)


def test_bank_conflicts_show_without_the_swizzle(one_instance, monkeypatch):
    monkeypatch.setattr(operand, "best_swizzle", lambda *_: banks.Swizzles())
    found = describe(*one_instance("gfx942", "{m: 32, n: 32, k: 64, threads: 64, k_pack_a: 8, k_pack_b: 8}"))
    assert found.bank_conflicts["main loop writes"] == 7  # 8 lanes write one row, whose packs are 512 bytes apart


def test_the_main_loop_is_found_by_control_flow_and_not_by_position():
    assembly = """kernel:
        v_mfma_f32 a, b ; before the loop
        s_branch .LBB0_2
.LBB0_1:
        ds_write_b128 v0, v[0:3]
.LBB0_2:
        s_barrier
        s_cbranch_scc1 .LBB0_4
.LBB0_3:
        v_mfma_f32 a, b
        v_mfma_f32 a, b
        s_cbranch_vccz .LBB0_1
.LBB0_5:
        s_barrier
        v_fma_f32 v0, v1, v2
        s_cbranch_vccz .LBB0_5
        s_endpgm
.LBB0_4:
        v_add_u32 v0, v1
        s_branch .LBB0_3"""
    loop = find_main_loop(assembly, "hip")
    counts = {kind: loop.count(kind) for kind in loop.kinds}
    assert counts == {"matrix": 2, "shared write": 1, "barrier": 1, "branch": 3, "vector": 1}
    assert loop.vector_per_matrix == 0.5


@pytest.mark.parametrize(("target", "opcode"), [("gfx1100", "v_wmma"), ("gfx906", "v_fma"), ("sm_80", "mma.sync")])
def test_show_prints_each_part_and_draws(one_instance, run_cli, tmp_path, target, opcode):
    lib, instance = one_instance(target, "{m: 64, n: 32, k: 32}", "rrc", "mnk_padding")
    shown = run_cli("show", instance.name, "--library", lib.manifest.folder, "--svg", tmp_path / "tile.svg")
    assert shown.returncode == 0
    for expected in ("atoms_per_wave", "vectors of 8 need 16", "waves_per_simd", "main loop reads", opcode):
        assert expected in shown.stdout
    assert len(ElementTree.parse(tmp_path / "tile.svg").findall("{*}g")) == 8
    report = json.loads(run_cli("show", instance.name, "--library", lib.manifest.folder, "--json").stdout)
    assert report["resources"]["shared_bytes"] >= (64 + 32) * 32 * 2


def test_a_family_that_is_not_emulated_still_has_its_main_loop(one_instance):
    found = describe(*one_instance("sm_90a", "{m: 64, n: 64, k: 64}", "rcr", "mnk_padding", "hopper"))
    assert found.bank_conflicts is None
    assert [opcode.split(".")[0] for opcode in found.main_loop.kinds["matrix"]] == ["wgmma"]


def test_show_reads_a_cpu_kernel_and_says_what_it_cannot_draw(one_instance, run_cli, tmp_path):
    lib, instance = one_instance("cpu-avx2", "{m: 96, n: 128, k: 64}", "rrr", "mnk_padding", "cpu_packed")
    assert "vfmadd" in run_cli("show", instance.name, "--library", lib.manifest.folder).stdout
    refused = run_cli("show", instance.name, "--library", lib.manifest.folder, "--svg", tmp_path / "tile.svg")
    assert (refused.returncode, "only block_mma" in refused.stderr) == (2, True)


def test_the_drawing_agrees_with_what_the_threads_do(one_instance):
    lib, instance = one_instance("gfx942", "{m: 64, n: 64, k: 32}")
    choice = lib.choose("gemm m=64 n=64 k=32 dtype=f16 layout=rcr")
    (launch,) = choice.solution.launches
    kernel = EmulatedKernel(lib.manifest.read(instance.source).decode(), launch.symbol, find_target("gfx942"), False)
    trace = trace_block(choice, launch, kernel)
    in_global, in_shared, _ = layout_panels(instance)[0]
    for panel, event in ((in_global, "global read"), (in_shared, "shared write")):
        accesses = trace[trace["event"] == EVENTS.index(event)]
        offsets = accesses["address"] - accesses["address"][0] * (event == "global read")  # thread 0 starts at A[0,0]
        of_a = (offsets >= 0) & (offsets < 64 * 32 * 2) & (accesses["site"] == accesses["site"][0])
        assert of_a.sum() >= 64 * 32 // 8
        first = np.unique(offsets[of_a], return_index=True)[1]
        np.testing.assert_array_equal(panel.threads.ravel()[offsets[of_a][first] // 2], accesses["thread"][of_a][first])


def test_a_large_convolution_tile_is_traced_to_its_end(build_library):
    library = build_library("""
        {version: 1, op: conv, kernel: block_mma, targets: [gfx1100], dtypes: f32, layouts: nhwc,
         specializations: odd_c, tiles: [{m: 320, n: 64, k: 32}]}
    """)
    assert describe(library, library.instances()[0]).bank_conflicts["epilogue writes"] == 0


def test_a_kernel_from_before_the_check_of_barriers_is_shown_with_a_warning(one_instance, monkeypatch):
    lib, instance = one_instance("gfx942", "{m: 64, n: 64, k: 32}", "rrr", "mnk_padding")
    older = re.sub(rb"    (await_shared|__builtin_amdgcn_fence)\(.*\n", b"", lib.manifest.read(instance.source))
    monkeypatch.setattr(lib.manifest, "read", lambda _: older)
    with pytest.warns(tilewright.TilewrightWarning, match="build the library again"):
        assert describe(lib, instance).main_loop.count("matrix")
