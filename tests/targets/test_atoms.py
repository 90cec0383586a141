import csv
import itertools
import re
from dataclasses import replace

import pytest

from tilewright_codegen.layout import Layout, LayoutError, tabulate
from tilewright_codegen.targets import all_targets, find_target
from tilewright_codegen.targets.atoms import all_atoms, target_atoms

ARCHITECTURES = {"cdna2": "gfx90a", "cdna3": "gfx942", "rdna3": "gfx1100", "rdna4": "gfx1201"}
WITHOUT_TABLES = ("mfma_f64_16x16x4f64", "mfma_f32_16x16x8_xf32", "mfma_f32_32x32x4_xf32")


def bare(name):
    """The ISA's and the compiler's names for an instruction differ only in underscores and suffixes."""
    return re.sub(r"^v_|_w32.*|_1k|_", "", name)


def held_by_atom(atom):
    """(matrix, row, column, lane, value) for every value of every lane."""
    found = set()
    for matrix, layout, extent in ("A", atom.a, atom.m), ("B", atom.b, atom.n), ("D", atom.d, atom.m):
        for lane, values in enumerate(tabulate(layout, atom.lanes, layout[1].size).tolist()):
            for value, element in enumerate(values):
                slow, fast = divmod(element, extent)
                found.add((matrix, *((slow, fast) if matrix == "B" else (fast, slow)), lane, value))
    return found


def held_by_table(path):
    with path.open() as file:
        rows = [(row.pop("matrix"), *map(int, row.values())) for row in csv.DictReader(file)]
    return {(name, i, j, lane, (32 * register + offset) // bits) for name, i, j, lane, register, offset, bits in rows}


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_atoms_agree_with_amds_tables(shared, architecture):
    tables = {bare(path.stem.split("__")[1]): path for path in shared.glob(f"amd_lane_layouts/{architecture}__*.csv")}
    names = [name for name in find_target(ARCHITECTURES[architecture]).atoms if name not in WITHOUT_TABLES]
    assert {bare(name) for name in names} == set(tables)
    for name in names:
        assert held_by_atom(all_atoms()[name]) == held_by_table(tables[bare(name)]), name


@pytest.mark.parametrize("name", [*WITHOUT_TABLES, "mfma_f32_32x32x4bf16", "mfma_f32_16x16x8bf16"])
def test_atoms_follow_the_formulas_of_amds_calculator(name):
    """It gives an element's lane and register, where an atom gives a register's element."""
    atom = all_atoms()[name]
    size, run, expected = atom.m, atom.m * atom.k // 64, set()
    for i, k in itertools.product(range(size), range(atom.k)):
        expected |= {("A", i, k, size * (k // run) + i, k % run), ("B", k, i, size * (k // run) + i, k % run)}
    for i, j in itertools.product(range(size), repeat=2):
        if "f64" in name:
            expected.add(("D", i, j, 16 * (i % 4) + j, i // 4))
        else:
            expected.add(("D", i, j, size * (i // 4) % 64 + j, i % 4 + (4 * (i // 8) if size == 32 else 0)))
    assert held_by_atom(atom) == expected


@pytest.mark.parametrize("name", [name for name in all_atoms() if re.search(r"\.(tf32|f64)", name)])
def test_the_wide_types_of_mma_sync_follow_the_ptx_formulas(name):
    atom, expected = all_atoms()[name], set()
    halves = atom.m // 8
    for lane in range(32):
        group, quad = divmod(lane, 4)
        expected |= {
            ("A", group + i % halves * 8, quad + i // halves * 4, lane, i) for i in range(halves * atom.k // 4)
        }
        expected |= {("B", quad + 4 * i, group, lane, i) for i in range(atom.k // 4)}
        expected |= {("D", group + (i & 2) * 4, 2 * quad + (i & 1), lane, i) for i in range(2 * halves)}
    assert held_by_atom(atom) == expected


def test_mma_sync_follows_the_ptx_formulas():
    expected = set()
    for lane in range(32):
        group, pair = lane >> 2, lane % 4 * 2
        expected |= {("A", group + (i & 2) * 4, pair + (i & 1) + (i & 4) * 2, lane, i) for i in range(8)}
        expected |= {("B", pair + (i & 1) + (i & 2) * 4, group, lane, i) for i in range(4)}
        expected |= {("D", group + (i & 2) * 4, pair + (i & 1), lane, i) for i in range(4)}
    assert held_by_atom(all_atoms()["m16n8k16.row.col.f32.f16.f16.f32"]) == expected


def test_an_atom_checks_itself():
    with pytest.raises(LayoutError, match="mfma_f32_16x16x4f32, matrix D"):
        replace(all_atoms()["mfma_f32_16x16x4f32"], d=Layout(((16, 4), 4), ((16, 4), 2)))


@pytest.mark.parametrize("target", [each for each in all_targets() if each.kind == "hip"], ids=lambda each: each.name)
def test_every_type_of_an_amd_target_has_atoms_of_its_wave_size(target):
    for dtype in target.dtypes:
        assert {atom.lanes for atom in target_atoms(target, dtype)} == {target.wave_size}


def test_f32_on_nvidia_never_uses_tensor_cores():
    assert {atom.kind for atom in target_atoms(find_target("sm_90a"), "f32")} == {"fma"}


def test_turings_atoms_follow_the_ptx_formulas():
    half, byte = set(), set()
    for lane in range(32):
        group, quad = divmod(lane, 4)
        half |= {(name, group + (i & 2) * 4, quad * 2 + (i & 1), lane, i) for name in "AD" for i in range(4)}
        half |= {("B", quad * 2 + i, group, lane, i) for i in range(2)}
        byte |= {("A", group, quad * 4 + i, lane, i) for i in range(4)}
        byte |= {("B", quad * 4 + i, group, lane, i) for i in range(4)}
        byte |= {("D", group, quad * 2 + i, lane, i) for i in range(2)}
    assert [held_by_atom(all_atoms()[name]) for name in find_target("sm_75").atoms] == [half, byte]
