"""The emulator's matrix instructions against AMD's own tables and NumPy."""

import csv
import re
import struct
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from tilewright_codegen.emulator.faults import KernelFault, NotEmulated
from tilewright_codegen.emulator.instructions import find_instruction
from tilewright_codegen.emulator.kernel import EmulatedKernel
from tilewright_codegen.targets import find_target

TABLES = sorted((Path(__file__).parents[3] / "shared/amd_lane_layouts").glob("*.csv"))
ARCHITECTURES = {"cdna2": "gfx90a", "cdna3": "gfx942", "rdna3": "gfx1100", "rdna4": "gfx1201"}
NUMPY_TYPES = {
    "f64": np.float64,
    "f32": np.float32,
    "tf32": np.float32,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "i8": np.int8,
    "f8e4m3": ml_dtypes.float8_e4m3fn,
    "f8e4m3fnuz": ml_dtypes.float8_e4m3fnuz,
}
NO_TABLES = pytest.param(None, marks=pytest.mark.skip(reason="../shared/amd_lane_layouts is absent"))


def builtin_of(table):
    """The compiler's name for the instruction; it keeps CDNA2's spelling wherever CDNA2 had one."""
    architecture, name = table.stem.split("__v_")
    if architecture == "cdna3":
        name = re.sub(r"_bf16$", "bf16_1k", re.sub(r"(?<=\d)_(f16|f32)$", r"\1", name))
    return name + {"rdna3": "_w32", "rdna4": "_w32_gfx12"}.get(architecture, ""), ARCHITECTURES[architecture]


def spread(matrix, fragment, lanes):
    places = np.array([[fragment.place(lane, item) for item in range(fragment.items)] for lane in range(lanes)])
    return np.ascontiguousarray(matrix[places[..., 0], places[..., 1]])


def run_builtin(name, target, a, b, d):
    """Runs one instruction on these fragments, a row for each lane."""
    call = (
        "true, a[i], true, b[i], d[i], false" if "iu8" in name else "a[i], b[i], d[i]" + ", 0, 0, 0" * ("mfma" in name)
    )
    source = f"""
    struct Operand {{ char bytes[{a[0].nbytes}]; }};
    struct Sums {{ char bytes[{d[0].nbytes}]; }};
    extern "C" __attribute__((global)) void one(const Operand* a, const Operand* b, Sums* d) {{
        const int i = __builtin_amdgcn_workitem_id_x();
        d[i] = __builtin_amdgcn_{name}({call});
    }}"""
    spans = [(array.ctypes.data, array.ctypes.data + array.nbytes) for array in (a, b, d)]
    arguments = struct.pack("3Q", *(begin for begin, _ in spans))
    EmulatedKernel(source, "one", find_target(target)).run((1, 1, 1), (len(a), 1, 1), 0, arguments, spans)
    return d


def multiply(name, target, a, b, c):
    instruction = find_instruction(name, find_target(target))
    dtype, sums = NUMPY_TYPES[instruction.dtype], {"i8": np.int32, "f64": np.float64}.get(instruction.dtype, np.float32)
    operands = ((a.astype(dtype), instruction.a), (b.astype(dtype), instruction.b), (c.astype(sums), instruction.d))
    return run_builtin(name, target, *(spread(*operand, instruction.lanes) for operand in operands))


@pytest.mark.parametrize("table", TABLES or [NO_TABLES], ids=lambda table: table and table.stem)
def test_lane_maps_agree_with_amds_tables(table):
    name, target = builtin_of(table)
    instruction = find_instruction(name, find_target(target))
    theirs = set()
    for row in csv.DictReader(table.read_text().splitlines()):
        item = (32 * int(row["register"]) + int(row["bit_offset"])) // int(row["bits"])
        theirs.add((row["matrix"], int(row["lane"]), item, int(row["row"]), int(row["col"])))
    ours = {
        (matrix, lane, item, *fragment.place(lane, item))
        for matrix, fragment in zip("ABD", (instruction.a, instruction.b, instruction.d), strict=True)
        for lane in range(instruction.lanes)
        for item in range(fragment.items)
    }
    assert ours == theirs


@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("mfma_f32_16x16x4f32", "gfx90a"),
        ("mfma_f64_16x16x4f64", "gfx90a"),
        ("mfma_f32_32x32x4_xf32", "gfx942"),
        ("mfma_f32_32x32x8bf16_1k", "gfx942"),
        ("mfma_f32_32x32x16_fp8_fp8", "gfx942"),
        ("mfma_i32_32x32x32_i8", "gfx950"),
        ("wmma_i32_16x16x16_iu8_w32", "gfx1100"),
        ("wmma_f32_16x16x16_f16_w32_gfx12", "gfx1201"),
    ],
)
def test_an_instruction_multiplies_and_adds(name, target):
    instruction = find_instruction(name, find_target(target))
    random = np.random.default_rng(0)
    limit = 128 if instruction.dtype == "i8" else 8
    a, b, c = (
        random.integers(-limit, limit, (f.rows, f.columns)) for f in (instruction.a, instruction.b, instruction.d)
    )
    c += (instruction.dtype == "i8") * 2**30  # more bits than a float has
    np.testing.assert_array_equal(multiply(name, target, a, b, c), spread(a @ b + c, instruction.d, instruction.lanes))


@pytest.mark.parametrize(("target", "dtype"), [("gfx942", "f8e4m3fnuz"), ("gfx950", "f8e4m3")])
def test_one_fp8_builtin_reads_each_targets_own_format(target, dtype):
    name = "mfma_f32_32x32x16_fp8_fp8"
    instruction = find_instruction(name, find_target(target))
    for codes in np.arange(256, dtype=np.uint8).view(NUMPY_TYPES[dtype]).reshape(8, 32):
        a = np.zeros((32, 16))
        a[:, 0] = codes.astype(np.float32)
        result = multiply(name, target, a, np.ones((16, 32)), np.zeros((32, 32)))
        np.testing.assert_array_equal(result, spread(a[:, :1].repeat(32, 1), instruction.d, 64))


@pytest.mark.parametrize(("target", "expected"), [("gfx90a", 0), ("gfx942", 8 * 2.0**-20)])
def test_only_gfx90a_flushes_subnormals(target, expected):
    result = multiply("mfma_f32_32x32x8f16", target, np.full((32, 8), 2.0**-20), np.ones((8, 32)), np.zeros((32, 32)))
    assert (result == expected).all()


@pytest.mark.parametrize(("bits", "expected"), [(0x3F803FFF, 1 + 2.0**-10), (0x7F800001, np.inf)])
def test_xf32_cuts_its_inputs_short(bits, expected):
    a = np.zeros((16, 8), np.uint32)
    a[:, 0] = bits
    result = multiply("mfma_f32_16x16x8_xf32", "gfx942", a.view(np.float32), np.ones((8, 16)), np.zeros((16, 16)))
    assert (result == expected).all()


def test_rdna3_needs_the_same_operand_in_both_half_waves():
    a, b = np.ones((2, 32, 16), np.float16)
    a[19, 5] = 2
    with pytest.raises(KernelFault, match=r"thread 19 .* item 5"):
        run_builtin("wmma_f32_16x16x16_f16_w32", "gfx1100", a, b, np.zeros((32, 8), np.float32))


@pytest.mark.parametrize("name", ["mfma_f32_32x32x16_bf8_bf8", "mfma_f32_32x32x16_fp8_fp8"])
def test_an_instruction_that_the_target_or_the_emulator_lacks_is_named(name):
    with pytest.raises(NotEmulated, match=name):
        find_instruction(name, find_target("gfx90a"))
