"""Formulas, gates and a B in parts on each path, against NumPy and PyTorch. Small integers keep every value exact."""

import json

import numpy as np
import pytest

import tilewright_codegen
from tilewright import parse_problem
from tilewright.dtypes import numpy_dtype
from tilewright_codegen.measure.verification.guarded import GuardedCheck

# Small blocks, so that small problems cross every boundary.
PACKED = "m: 30, n: 96, k: 8, depth: 40, group_n: 32"
FEW_ROWS, FEW_COLUMNS = "m: 6, n: 64, k: 8, depth: 40", "m: 64, n: 5, k: 8, depth: 40"
GATE = "relu(gate) * up + skip"
MIXED = "maximum(acc * g, skip) + 1"


def entry(formula, gating=None, **kinds):
    return json.dumps({"formula": formula, "operands": kinds} | ({"gating": gating} if gating else {}))


def integers(random, shape, dtype, order="C"):
    return random.integers(-3, 4, shape).astype(numpy_dtype(dtype), order=order)


def in_parts(random, b, widths, order):
    """Copies of B's columns, each with a leading dimension of its own."""
    parts = []
    for part in np.split(b, np.cumsum(widths)[:-1], axis=1):
        room = np.full(np.add(part.shape, random.integers(0, 4)), 100, b.dtype, order=order)
        parts.append(room[: part.shape[0], : part.shape[1]])
        parts[-1][...] = part
    return tuple(parts)


def framed(shape, dtype):
    """An output, and the array around it."""
    frame = np.full(np.add(shape, 2), 96, numpy_dtype(dtype))
    return frame[1:-1, 1:-1], frame


@pytest.mark.parametrize(
    ("tile", "dtype", "layout"),
    [(PACKED, "f32", "rrr"), (PACKED, "f16", "rcr"), (FEW_ROWS, "bf16", "rcr"), (FEW_COLUMNS, "i8>i32", "crr")],
)
def test_parts_of_any_widths_are_read_in_place(instance_of, tile, dtype, layout):
    library, instance = instance_of(tile, dtype, layout)  # without `repack`, it has no way to copy
    random, (a_order, b_order) = np.random.default_rng(1), ("CF"[each == "c"] for each in layout[:2])
    for widths in [(1, 1, 1), (33, 1, 70), (5, 120), (32, 64, 17), (97, 3, 2)]:
        m, k = random.integers(1, 90, 2)
        a, b = integers(random, (m, k), instance.dtype, a_order), integers(random, (k, sum(widths)), instance.dtype)
        expected = (a.astype(np.float64) @ b.astype(np.float64)).astype(numpy_dtype(instance.out_dtype))
        assert np.array_equal(library.gemm(a, in_parts(random, b, widths, b_order)), expected), widths


@pytest.mark.parametrize(
    ("tile", "dtype", "layout", "gating"),
    [
        (PACKED, "f16>f32", "rrr", "halves"),
        (PACKED, "i8>i32", "rcr", "pairs"),
        (FEW_ROWS, "bf16", "rcr", "halves"),
        (FEW_ROWS, "f32", "rrr", "pairs"),
        (FEW_COLUMNS, "i8>f32", "rrr", "halves"),
    ],
)
def test_gates(instance_of, monkeypatch, tile, dtype, layout, gating):
    monkeypatch.setenv("TILEWRIGHT_NUM_THREADS", "3")
    library, instance = instance_of(tile, dtype, layout, epilogue=entry(GATE, gating, skip="full"))
    random, order = np.random.default_rng(2), "CF"[layout[1] == "c"]
    for m, half, k in [(2, 2, 1), (7, 19, 33), (41, 48, 40), (70, 131, 95), (3, 200, 0), (130, 3, 81)]:
        a, b = integers(random, (m, k), instance.dtype), integers(random, (k, 2 * half), instance.dtype, order)
        bias, skip = integers(random, 2 * half, "f32"), integers(random, (m, half), instance.out_dtype, "F")
        acc = 2 * a.astype(np.float64) @ b.astype(np.float64) + bias
        gate, up = np.split(acc, 2, 1) if gating == "halves" else (acc[:, ::2], acc[:, 1::2])
        widths = (half, half) if gating == "halves" else (1, half, half - 1)  # these cut through pairs
        for given in (b, in_parts(random, b, widths, order)):
            out, frame = framed((m, half), instance.out_dtype)
            expected = frame.copy()
            expected[1:-1, 1:-1] = np.maximum(gate, 0) * up + skip.astype(np.float64)
            library.gemm(a, given, out=out, alpha=2, bias=bias, epilogue=GATE, gating=gating, operands={"skip": skip})
            assert np.array_equal(frame, expected), (m, half, k)


@pytest.mark.parametrize("target", ["cpu-avx2", "cpu-avx512", "cpu-neon"])
def test_a_gate_to_fp8_on_each_target(instance_of, device_for, plan_on, target):
    device, formula = device_for(target), "silu(gate) * up"
    library, instance = instance_of(PACKED, "f16>f8e4m3", "rcr", target=target, epilogue=entry(formula, "pairs"))
    line = f'gemm m=37 n=150 k=45 dtype=f16 out_dtype=f8e4m3 layout=rcr bias=1 epilogue="{formula}" gating=pairs'
    problem = parse_problem(line)
    for data in ("integer", "special"):
        verdict = GuardedCheck(problem, data)(plan_on(device, library, instance, problem))
        assert verdict.correct, verdict.fault


def test_a_row_of_a_formula_has_the_same_bits_on_either_path_and_any_threads(instance_of, monkeypatch):
    random, formula = np.random.default_rng(3), "silu(gate) * up"
    a, b = random.standard_normal((90, 131), np.float32), random.standard_normal((131, 406), np.float32)
    packed, streamed = (instance_of(tile, epilogue=entry(formula, "halves"))[0] for tile in (PACKED, FEW_ROWS))
    whole = packed.gemm(a, b, epilogue=formula, batch_invariant=True)
    for threads, rows in [(1, slice(0, 90)), (7, slice(0, 90)), (2, slice(89, 90)), (29, slice(7, 44))]:
        monkeypatch.setenv("TILEWRIGHT_NUM_THREADS", str(threads))
        for library in (packed, streamed):
            assert library.gemm(a[rows], b, epilogue=formula, batch_invariant=True).tobytes() == whole[rows].tobytes()


@pytest.mark.parametrize(
    ("tile", "layout", "direction", "groups", "width"),
    [
        (PACKED, "nhwc", "backward_data", 2, 21),
        (PACKED, "nchw", "forward", 2, 21),
        ("m: 21, n: 112, k: 4, path: depthwise, depth: 8", "nhwc", "forward", 133, 1),
        ("m: 21, n: 64, k: 4, path: grouped, depth: 8", "nhwc", "backward_data", 11, 8),
        ("m: 8, n: 144, k: 1024, path: planar", "nchw", "backward_data", 3, 5),
    ],
)
def test_convolutions(instance_of, tile, layout, direction, groups, width):
    torch = pytest.importorskip("torch")
    epilogue = entry(MIXED, g="column", skip="full")
    library, _ = instance_of(tile, "f32", layout, direction=direction, epilogue=epilogue)
    random, channels = np.random.default_rng(4), groups * width

    def placed(array):
        return np.ascontiguousarray(np.moveaxis(array, 1, -1) if layout == "nhwc" else array)

    for stride, out_step in [(1, 1), (3, 1), (1, 2)]:  # a stride of 3 leaves pixels of dx that no tap reaches
        x, w = integers(random, (2, channels, 7, 19), "f32"), integers(random, (channels, width, 2, 2), "f32")
        convolve = torch.conv2d if direction == "forward" else torch.conv_transpose2d
        acc = convolve(torch.tensor(x).double(), torch.tensor(w).double(), stride=stride, groups=groups).numpy()
        g, skip = integers(random, (1, channels, 1, 1), "f32"), integers(random, acc.shape, "f32")
        frame = placed(skip).repeat(out_step, -1)
        out, expected = frame[..., ::out_step], frame.copy()
        expected[..., ::out_step] = placed(np.maximum(acc * g, skip) + 1)
        options = {"stride": stride, "groups": groups, "layout": layout, "out": out, "epilogue": MIXED}
        options["operands"] = {"g": placed(g)[0], "skip": out}
        if direction == "forward":
            library.conv(placed(x), placed(w), **options)
        else:
            library.conv_backward_data(placed(x), placed(w), out.shape, **options)
        assert np.array_equal(frame, expected), (stride, out_step)


@pytest.mark.parametrize("formula", ['"gelu(acc) + r" operands=r:full', '"gelu(gate) * up" gating=pairs'])
@pytest.mark.parametrize(("sizes", "tile"), [("m=1 layout=rcr", "16x2048"), ("m=4", "16x2048"), ("m=512", "1024x1024")])
def test_the_shipped_specs_fuse_in_place(formula, sizes, tile):
    line = f"gemm {sizes} n=4096 k=4096 dtype=bf16 epilogue={formula}"
    choice = tilewright_codegen.on_demand(targets="cpu").choose(line, target="cpu")
    assert tile in choice.instance.name
    assert choice.solution.workspace_bytes == 0
