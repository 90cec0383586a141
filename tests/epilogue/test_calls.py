"""How calls, plans and libraries take formulas. The kernels' own tests have the random formulas."""

import numpy as np
import pytest
import torch

import tilewright
import tilewright_codegen
from tilewright.select.tuning import Record, append_record

PLAIN = """
version: 1
op: gemm
kernel: cpu_packed
targets: [cpu]
dtypes: [f16]
specializations: [mnk_padding]
repack: true
tiles:
  - {m: 64, n: 64, k: 64}
"""
FUSED = (
    PLAIN
    + """
epilogues:
  - acc
  - {formula: "relu(acc + Skip)", operands: {Skip: full}}
  - {formula: "acc * g - c", operands: {g: column, c: scalar}}
  - silu(gate) * up
---
version: 1
op: conv
kernel: cpu_packed
targets: [cpu]
dtypes: [f32]
layouts: [nhwc]
directions: [forward, backward_data]
repack: true
epilogues: {formula: "acc * g + r", operands: {g: column, r: full}}
tiles:
  - {m: 64, n: 64, k: 64}
"""
)


@pytest.fixture
def lib(build_library):
    return build_library(FUSED)


@pytest.fixture
def spec(tmp_path):
    (tmp_path / "spec.yaml").write_text(PLAIN)
    return tmp_path / "spec.yaml"


def integers(*shape, dtype=np.float16, seed=0):
    return np.random.default_rng([seed, *shape]).integers(-3, 4, shape).astype(dtype)


@pytest.mark.parametrize(
    ("a_shape", "b_shape", "skip_shapes"),
    [
        ((7, 5), (5, 9), [(7, 9), (9,), (7, 1), (1, 9), (), (1, 1, 1)]),
        ((1, 5), (5, 9), [(1, 9), (9,)]),
        ((5,), (5, 9), [(9,), (1,)]),
        ((7, 5), (5,), [(7,)]),
        ((3, 4, 5), (5, 6), [(3, 4, 6), (4, 6), (3, 1, 6), (3, 4, 1), (3, 1, 1), (6,)]),
        ((3, 1, 5), (5, 6), [(3, 1, 6), (3, 1, 1)]),
        ((2, 3, 4, 5), (3, 5, 6), [(2, 3, 4, 6), (2, 1, 4, 6), (3, 1, 6)]),
        ((4, 0), (0, 3), [(4, 3)]),
        ((0, 5), (5, 3), [(0, 3), (3,)]),
    ],
)
def test_an_operand_broadcasts_as_in_numpy(lib, a_shape, b_shape, skip_shapes):
    a, b = integers(*a_shape), integers(*b_shape, seed=1)
    for shape in skip_shapes:
        for skip in (integers(*shape), np.flip(integers(*shape, dtype=np.float32).copy(order="F"))):
            skip = np.asarray(skip)
            got = lib.gemm(a, b, epilogue="relu(r + acc)", operands={"r": skip})
            np.testing.assert_array_equal(got, np.maximum(a @ b + skip, 0).reshape((a @ b).shape))


def test_a_number_compiles_nothing_and_may_be_an_array(lib):
    a, b, g = integers(6, 5), integers(5, 4), integers(4, dtype=np.float32)
    for c in (2, -0.5, np.float32(3), np.array([4], np.float16), -np.inf):
        got = lib.gemm(a, b, epilogue="acc * b - out", operands={"out": c, "b": g})  # named like buffers
        np.testing.assert_array_equal(got, (a @ b) * g - c)


def test_out_may_be_exactly_a_full_operand(lib):
    a, b, skip = integers(6, 5), integers(5, 6), integers(6, 6)
    expected = a @ b + skip
    assert lib.gemm(a, b, out=skip, epilogue="acc + r", operands={"r": skip}) is skip
    np.testing.assert_array_equal(skip, expected)
    for other in (skip.T, skip[0], skip[::-1]):
        with pytest.raises(tilewright.ArgumentError, match="shares memory with r"):
            lib.gemm(a, b, out=skip, epilogue="acc + r", operands={"r": other})


@pytest.mark.parametrize("widths", [(12,), (6, 6), (5, 7), (3, 4, 5), (0, 12), (6, 0, 6)])
def test_a_tuple_is_read_as_if_joined(lib, widths):
    a, bias = integers(2, 7, 5), integers(12)
    parts = tuple(integers(5, width, seed=at).copy(order="CF"[at % 2]) for at, width in enumerate(widths))
    acc = a @ np.concatenate(parts, axis=1) + bias
    np.testing.assert_array_equal(lib.gemm(a, parts, bias=bias), acc)
    gated = lib.gemm(a, parts, bias=bias, epilogue="relu(gate) * up")
    np.testing.assert_array_equal(gated, np.maximum(acc[..., :6], 0) * acc[..., 6:])


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"epilogue": "acc + r", "operands": {"r": integers(6)}}, r"does not broadcast to the output's \(6, 4\)"),
        ({"epilogue": "acc + r", "operands": {"r": integers(4, dtype=np.int8)}}, "r must be f32"),
        ({"epilogue": "acc + r", "operands": {"r": [1, 2]}}, "r must be a dense array"),
        ({"epilogue": "acc + r", "operands": [1]}, "operands maps names"),
        ({"epilogue": "acc + r"}, "r is not among the operands"),
        ({"epilogue": "relu(acc)", "activation": "relu"}, "not both"),
        ({"epilogue": lambda acc: acc}, "an epilogue is a formula"),
        ({"operands": {"r": 1}}, "needs an epilogue"),
        ({"epilogue": "gate * up", "gating": "thirds"}, "halves, pairs"),
        ({"epilogue": "gate * up", "out": integers(6, 4)}, r"where \(6, 2\) is needed"),
    ],
)
def test_bad_calls(lib, options, reason):
    with pytest.raises(tilewright.Error, match=reason):
        lib.gemm(integers(6, 5), integers(5, 4), **options)


def test_a_plan_takes_operands_by_the_names_of_its_line(lib):
    plan = lib.plan('gemm m=6 n=4 k=5 dtype=f16 epilogue="acc * g - c" operands=g:column,c:scalar:2')
    a, b, g, out = integers(6, 5), integers(5, 4), integers(4), integers(6, 4)
    np.testing.assert_array_equal(plan(a, b, operands={"g": g}), (a @ b) * g - 2)
    np.testing.assert_array_equal(plan(a, b, operands={"g": g, "c": 5}), (a @ b) * g - 5)
    plan.launch({name: array.ctypes.data for name, array in {"a": a, "b": b, "g": g, "out": out}.items()})
    np.testing.assert_array_equal(out, (a @ b) * g - 2)
    assert "g" in {argument.buffer for launch in plan.choice.solution.launches for argument in launch.arguments}
    with pytest.raises(tilewright.ArgumentError, match="the plan is for"):
        plan(a, b, operands={"g": out})


@pytest.mark.parametrize("order", [torch.contiguous_format, torch.channels_last])
def test_a_convolution_takes_a_channel_and_a_full_operand_in_any_order(lib, order):
    x, w = (torch.from_numpy(integers(*shape, dtype=np.float32)) for shape in ((2, 4, 7, 6), (6, 2, 3, 3)))
    x, window = x.to(memory_format=torch.channels_last), {"stride": 3, "groups": 2}
    y = torch.conv2d(x, w, **window)
    dx = torch.nn.grad.conv2d_input(x.shape, w, y, **window)
    for acc, call in (
        (y, lambda **options: lib.conv(x, w, **window, **options)),
        (dx, lambda **options: lib.conv_backward_data(y, w, x.shape, **window, **options)),
    ):
        g, r = torch.arange(acc.shape[1] * 2.0)[::2, None, None], (acc * 3 + 1).clone(memory_format=order)
        assert torch.equal(call(epilogue="acc * g + r", operands={"g": g, "r": r}), acc * g + r)
        with pytest.raises(tilewright.ArgumentError, match="one for each channel as in"):
            call(epilogue="acc * g + r", operands={"g": g, "r": r[0]})


def test_the_error_for_another_formula_gives_a_line_that_serves_it(lib, build_library):
    a, b = integers(6, 5), integers(5, 4)
    options = {"epilogue": "abs(gate) - up * s", "operands": {"s": integers(6, 1)}, "gating": "pairs"}
    with pytest.raises(tilewright.UnservedError, match="under `epilogues:`") as raised:
        lib.gemm(a, b, **options)
    extended = build_library(f"{PLAIN}epilogues:\n{str(raised.value).splitlines()[-1]}\n")
    acc = a @ b
    np.testing.assert_array_equal(extended.gemm(a, b, **options), abs(acc[:, ::2]) - acc[:, 1::2] * integers(6, 1))


def test_the_error_for_a_formula_names_types_that_are_missing_too(lib):
    with pytest.raises(tilewright.UnservedError, match=r"a spec with `dtypes: \[\{in: f16, out: f8e4m3\}\]`"):
        lib.select("gemm m=2 n=2 k=2 dtype=f16 out_dtype=f8e4m3 epilogue=acc*2")


def test_a_logged_formula_compiles_on_demand_and_from_its_log(spec, tmp_path, monkeypatch):
    a, b = integers(6, 5), integers(5, 4)
    options = {"epilogue": "acc * s", "operands": {"s": 64}, "out_dtype": "f8e4m3"}
    monkeypatch.setenv("TILEWRIGHT_LOG", str(tmp_path / "log.txt"))
    got = tilewright_codegen.on_demand(spec).gemm(a, b, **options)
    np.testing.assert_array_equal(got.astype("f"), np.clip((a @ b) * 64, -448, 448).astype(got.dtype).astype("f"))
    for static in (False, True):
        built = tilewright_codegen.build(spec, tmp_path / f"{static}", workload=tmp_path / "log.txt", static=static)
        assert tilewright.load(built).gemm(a, b, **options).tobytes() == got.tobytes()
        assert (tilewright.load(built).gemm(a, b, **options | {"operands": {"s": 0}}) == 0).all()


def test_tuning_records_ignore_names_and_numbers_and_pass_to_fused_twins(spec, tmp_path):
    spec.write_text(PLAIN + "  - {m: 32, n: 32, k: 32}\n")
    plain = "gemm m=200 n=200 k=200 dtype=f16"
    fused = plain + ' epilogue="acc * {0}" operands={0}:scalar:{1}'
    lib = tilewright_codegen.on_demand(spec)
    device, loser = lib.choose(plain).query.hardware.device, lib.candidates(plain)[-1]
    append_record(tmp_path / "db", Record(device, tilewright.parse_problem(plain), loser.name))
    lib.use_tuning(tmp_path / "db")
    twin, other = lib.candidates(fused.format("s", 2))
    assert twin.name.startswith(f"{loser.name}.epilogue=")
    append_record(tmp_path / "db", Record(device, tilewright.parse_problem(fused.format("s", 2)), other.name))
    choice = tilewright_codegen.on_demand(spec, db=tmp_path / "db").choose(fused.format("factor", 7))
    assert (choice.instance.name, choice.reason) == (other.name, "tuned")
