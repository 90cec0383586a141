"""What the real compilers make of the template."""

import csv
import itertools
import re

import pytest

import tilewright_codegen
from tilewright_codegen.blueprint import derive
from tilewright_codegen.compile import compile_source
from tilewright_codegen.contract import Request
from tilewright_codegen.inspect.main_loop import find_main_loop
from tilewright_codegen.targets import all_targets, find_target
from tilewright_codegen.targets.atoms import target_atoms


def compiled(blueprint):
    solution = blueprint.solution()
    launch = solution.launches[solution.main]
    binary = compile_source(launch.source(), blueprint.request.target)
    return binary, binary.kernels[launch.kernel.symbol].resources


LEAN_LOOPS = [
    *itertools.product(["128x128x32", "256x128x32"], ["rcr", "rrr", "ccr", "crr"], [{}]),
    *itertools.product(["128x128x64", "256x128x64"], ["crr"], [{}]),
    ("256x128x16", "rcr", {}),
    ("128x128x32", "crr", {"stages": 2}),
    ("128x128x32", "rrr", {"atom": "32x32x8"}),
    ("256x128x32", "rrr", {"atom": "32x32x8", "k_pack_b": 8}),
]


@pytest.mark.parametrize(("tile", "layout", "keys"), LEAN_LOOPS, ids=str)
def test_the_gfx942_main_loop_is_lean(blueprint, tile, layout, keys):
    point, target = blueprint("gfx942", "f16", layout, tile, "default", **keys), find_target("gfx942")
    binary, resources = compiled(point)
    loop = find_main_loop(binary.assembly, "hip")
    assert set(loop.kinds["global load"]) == {"buffer_load_dwordx4"}
    assert not [opcode for kind in loop.kinds.values() for opcode in kind if "rcp" in opcode or "v_mul_hi" in opcode]
    assert loop.vector_per_matrix <= 0.75
    assert not [opcode for opcode in loop.kinds.get("vector", {}) if opcode.startswith("v_mov")]
    for operand in (point.design.tiling.a, point.design.tiling.b):
        assert operand.reads.conflicts(operand.swizzle, target) == 0
    assert resources.spill_bytes == resources.scratch_bytes == 0
    if "stages" not in keys:
        threads = point.tile["threads"]
        resident = target.resident_blocks(threads, resources.registers, resources.shared_bytes) * threads
        assert resident >= 2 * target.simds * target.wave_size


@pytest.mark.parametrize(
    "point", [("gfx1100", "f16", "rcr", "128x128x64"), ("gfx950", "f32", "crc", "256x128x32")], ids="-".join
)
def test_a_deep_tile_does_not_spill_its_fragments(blueprint, point):
    assert compiled(blueprint(*point))[1].spill_bytes == 0


@pytest.mark.parametrize("target", ["gfx1100", "gfx1201"])
def test_barriers_leave_global_loads_in_flight_on_rdna(blueprint, target):
    binary, _ = compiled(blueprint(target, "f16", "rcr", "32x32x32"))
    assert "s_barrier" in binary.assembly
    assert not re.search("buffer_gl0_inv|global_inv", binary.assembly)  # which would first wait for them


@pytest.mark.parametrize(("target", "is_native"), [("gfx1100", False), ("gfx90a", False), ("gfx942", True)])
def test_float_atomics_are_native_only_where_fine_grained_memory_takes_them(blueprint, target, is_native):
    binary, _ = compiled(blueprint(target, "f32", "rcr", "32x32x8"))
    assert ("atomic_add_f32" in binary.assembly, "atomic_cmpswap" in binary.assembly) == (is_native, not is_native)


def each_atom():
    """One target for each instruction, and each type on plain FMA."""
    found = {}
    for target in (each for each in all_targets() if each.kind == "hip"):
        for dtype in target.peak:
            atoms = target_atoms(target, dtype)
            for atom in atoms[:1] if atoms[0].kind == "fma" else atoms:
                found.setdefault((atom.name, dtype), (target.name, dtype, atom))
    return [pytest.param(*each, id=f"{each[0]}-{each[1]}-{each[2].shape}") for each in found.values()]


@pytest.mark.parametrize(("target", "dtype", "atom"), each_atom())
def test_every_amd_atom_compiles_without_spills(blueprint, target, dtype, atom):
    tile = f"{atom.m}x{2 * atom.n}x{max(atom.k, 8)}"
    types = dtype if dtype == "f64" else f"{dtype}>f32"
    binary, resources = compiled(blueprint(target, types, "rrr", tile, atom=atom.shape, vector=2))
    assert resources.spill_bytes == resources.scratch_bytes == 0
    assert atom.kind == "fma" or f"v_{atom.kind}_{atom.name.split('_')[1]}_{atom.shape}" in binary.assembly


@pytest.mark.parametrize(("dtype", "instruction"), [("f16", r"v_dot2c?_f32_f16"), ("i8", r"v_dot4c?_i32_i8")])
def test_gfx1030_multiplies_with_dot_products(blueprint, dtype, instruction):
    binary, _ = compiled(blueprint("gfx1030", f"{dtype}>f32", "rcr", "64x64x32"))
    assert len(re.findall(instruction, binary.assembly)) >= 32


@pytest.mark.parametrize(
    ("target", "dtype", "instruction"),
    [
        ("sm_75", "f16>bf16", "m16n8k8"),
        ("sm_75", "i8>f16", "m8n8k16"),
        ("sm_89", "f8e4m3>f16", "e4m3"),
        ("sm_100", "f8e4m3>f16", "e4m3"),
        ("sm_120", "f8e4m3>f16", "e4m3"),
    ],
)
def test_other_nvidia_generations_compile(blueprint, target, dtype, instruction):
    pytest.importorskip("cuda.bindings.nvrtc")
    binary, _ = compiled(blueprint(target, dtype, "rcr", "32x32x64"))
    assert instruction in binary.assembly
    assert ("cp.async" in binary.assembly) == (target != "sm_75")
    if instruction == "e4m3":  # no sum passes from one of these to the next, since each may cut it to 14 bits
        results = re.findall(r"e4m3\.f32 \{(%\w+),.*\n", binary.assembly)
        assert results
        assert all(re.search(rf"add\.rn\.f32.*{result}\b", binary.assembly) for result in results)


@pytest.mark.parametrize(
    ("dtype", "present"), [("f16", ("mma.sync", "ldmatrix", "cp.async")), ("f32", ("fma.rn.f32",))]
)
def test_nvidia_instructions(blueprint, dtype, present):
    pytest.importorskip("cuda.bindings.nvrtc")
    binary, resources = compiled(blueprint("sm_80", dtype, "rrr", "64x64x32"))
    assert all(instruction in binary.assembly for instruction in present)
    assert "tf32" not in binary.assembly
    assert resources.spill_bytes == 0


@pytest.mark.parametrize(
    ("target", "dtype", "tile", "instruction"),
    [
        ("sm_90a", "f64", "128x128x16", "m16n8k4.row.col.f64"),
        ("sm_80", "tf32", "128x128x32", "m16n8k8.row.col.f32.tf32"),
    ],
)
def test_nvidias_wide_types_have_no_spills_or_bank_conflicts(blueprint, target, dtype, tile, instruction):
    pytest.importorskip("cuda.bindings.nvrtc")
    point = blueprint(target, dtype, "rrr", tile, stages=3)
    binary, resources = compiled(point)
    loop, tiling = find_main_loop(binary.assembly, "cuda"), point.design.tiling
    assert all(instruction in opcode for opcode in loop.kinds["matrix"])
    assert all(opcode.startswith("cp.async.cg") for opcode in loop.kinds["global load"])
    assert resources.spill_bytes == 0
    for part in (tiling.a, tiling.b, tiling.shuffle):
        assert {each.conflicts(part.swizzle, part.target) for each in (part.reads, part.writes)} == {0}


def test_the_page_maps_each_migraphx_index_to_its_instances(root, shared):
    instances = dict(tilewright_codegen.check(root / "instance_specs/gemm/migraphx.yaml", "gfx90a").instances)
    endings = dict(re.findall(r"\| (\d+) \| `(.*)` \|", (root / "docs/block_mma.md").read_text()))
    with (shared / "workloads/migraphx_instances.csv").open() as file:
        rows = list(csv.DictReader(file))
    for row, specialization in itertools.product(rows, ("default", "mnk_padding")):
        tile = instances.pop(f"gfx90a.gemm.block_mma.f16.rrr.{specialization}.{endings[row['instance']]}").tile
        assert all(tile[key] == int(row[key]) for key in ("threads", "m", "n", "k", "k_pack_a", "k_pack_b"))
        assert tile["atoms_per_wave"] == f"{row['atoms_per_wave_m']}x{row['atoms_per_wave_n']}"
    assert not instances


def test_a_deep_convolution_does_not_spill_on_a_small_register_file():
    tile = {"m": 64, "n": 64, "k": 64, "index_bits": 32}
    kind = "conv", "block_mma", "f16", "f16", "nhwc", "default"
    _, resources = compiled(derive(Request(find_target("gfx1102"), *kind, tile, "backward_data", repack=True)))
    assert resources.spill_bytes == resources.scratch_bytes == 0
