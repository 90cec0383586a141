"""`grouped_gemm` on the CPU, in the emulator and on a GPU."""

import itertools

import numpy as np
import pytest
from ml_dtypes import bfloat16

import tilewright
from tilewright import ArgumentError, ArgumentTypeError, GroupedGemmProblem

ROWS = 150
OFFSETS = {
    "empty first, last and in a row": [0, 0, 33, 33, 33, 34, 150, 150],
    "all rows in one group": [0, 150, 150],
    "a last end short of the rows": [7, 70, 101],
    "no group has a row": [0, 0],
    "falling": [90, 20, 100, 0, 130],
    "negative and past the rows": [-(2**31), -1, 40, 151, 2**31 - 1, 60],
}


def integers(*shapes):
    random = np.random.default_rng(0)
    return [random.integers(-2, 3, shape).astype(bfloat16) for shape in shapes]


def slices(offsets):
    return list(itertools.starmap(slice, itertools.pairwise([0, *offsets])))


@pytest.mark.parametrize("offsets", OFFSETS.values(), ids=OFFSETS)
@pytest.mark.parametrize("sizes", [f"m={ROWS} n=40 k=72 layout=rcr", f"m=40 n=72 k={ROWS} form=weights"])
def test_any_offsets_are_exact_and_stay_inside_the_buffers(check_guarded, sizes, offsets):
    problem = tilewright.parse_problem(f"grouped_gemm {sizes} groups={len(offsets)} dtype=bf16 bias=1")
    assert check_guarded(problem, offsets=np.array(offsets)).exact


@pytest.mark.parametrize("sizes", ["m=300 n=8 k=16 layout=rcr", "m=8 n=8 k=300 form=weights"])
def test_1024_groups(check_guarded, sizes):
    assert check_guarded(tilewright.parse_problem(f"grouped_gemm {sizes} groups=1024 dtype=bf16")).exact


@pytest.mark.parametrize("size", [192, 384, 2880])
def test_sizes_that_no_tile_divides(check_guarded, size):
    for n, k in ((size, 8), (8, size)):
        check_guarded(GroupedGemmProblem(m=9, n=n, k=k, groups=2, dtype="bf16", layout="rcr"), "random")


def test_rows_past_the_last_end_keep_their_values_also_through_a_copy(machine):
    (library, target), offsets = machine, np.array([3, 3, 10], np.int32)
    a, w, bias = integers((14, 16), (3, 8, 16), (3, 8))
    for out in (np.full((14, 8), 77, bfloat16), np.full((8, 28), 77, bfloat16).T[::2]):
        assert library.grouped_gemm(a, w.transpose(0, 2, 1), offsets, out, bias=bias, target=target) is out
        for group, rows in enumerate(slices(offsets)):
            np.testing.assert_array_equal(out[rows], a[rows] @ w[group].T + bias[group])
        assert (out[10:] == 77).all()


def test_an_empty_group_has_a_gradient_of_zeros_and_no_share_in_its_neighbours_nan(machine):
    (library, target), offsets = machine, np.array([5, 5, 12, 13], np.int32)
    x, dy = integers((14, 8), (14, 16))
    x[12:], dy[12:] = np.nan, np.inf
    out = library.grouped_gemm(x.T, dy, offsets, np.full((4, 8, 16), np.nan, bfloat16), target=target)
    np.testing.assert_array_equal(out[:3], [x[rows].T @ dy[rows] for rows in slices(offsets[:3])])
    assert (out[1] == 0).all() and np.isnan(out[3]).all()


def test_no_rows_and_no_groups(machine):
    (library, target), (a, b) = machine, integers((8, 8), (2, 8, 8))
    assert library.grouped_gemm(a[:0], b, np.zeros(2, np.int32), target=target).shape == (0, 8)
    gradient = library.grouped_gemm(a[:0].T, a[:0], np.array([0, 5], np.int32), np.ones_like(b), target=target)
    assert not gradient.any()
    out = library.grouped_gemm(a, b[:0], np.zeros(0, np.int32), np.ones_like(a), target=target)
    assert (out == 1).all()


def test_a_formula_takes_operands_of_any_name(shipped):
    a, b, skip = integers((9, 8), (2, 8, 6), (9, 3))
    offsets, operands = np.array([4, 9], np.int32), {"offsets": skip, "scale_b": 2}
    out = shipped.grouped_gemm(a, b, offsets, epilogue="gate * scale_b - up + offsets", operands=operands, target="cpu")
    acc = np.concatenate([a[rows] @ matrix for rows, matrix in zip(slices(offsets), b, strict=True)])
    np.testing.assert_array_equal(out, acc[:, :3] * 2 - acc[:, 3:] + skip)


def test_a_plan_takes_three_inputs_and_a_log_gives_its_line(shipped, monkeypatch, tmp_path):
    line = "grouped_gemm m=9 n=8 k=16 groups=2 dtype=bf16 form=rows layout=rcr"
    (a, w), offsets = integers((9, 16), (2, 8, 16)), np.array([4, 9], np.int32)
    b, plan, out = w.transpose(0, 2, 1), shipped.plan(line, "cpu"), np.zeros((9, 8), bfloat16)
    monkeypatch.setenv("TILEWRIGHT_LOG", str(tmp_path / "log"))
    assert plan(a, b, offsets, out, alpha=2) is out
    np.testing.assert_array_equal(out, 2 * shipped.grouped_gemm(a, b, offsets, target="cpu"))
    assert (tmp_path / "log").read_text().splitlines()[-1] == line
    with pytest.raises(ArgumentTypeError, match="takes a, b, offsets, and then out"):
        plan(a, b)
    with pytest.raises(ArgumentError, match="scale_a and scale_b are for 8-bit inputs"):
        plan(a, b, offsets, scale_a=2.0)


def test_a_batch_invariant_row_does_not_depend_on_the_others(machine):
    (library, target), random = machine, np.random.default_rng(1)
    a, w = (random.standard_normal(shape).astype(bfloat16) for shape in ((70, 600), (2, 24, 600)))
    options = {"target": target, "batch_invariant": True}
    together = library.grouped_gemm(a, w.transpose(0, 2, 1), np.array([5, 70], np.int32), **options)
    alone = library.grouped_gemm(a[69:], w.transpose(0, 2, 1), np.array([0, 1], np.int32), **options)
    assert alone.tobytes() == together[69:].tobytes()
    problems = (GroupedGemmProblem(m=m, n=24, k=600, groups=2, dtype="bf16", layout="rcr") for m in (1, 70, 9000))
    assert len({library.select(problem, **options) for problem in problems}) == 1


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"offsets": np.array([2, 4])}, ArgumentTypeError, "offsets must be i32, not i64"),
        ({"offsets": np.array([0, 2, 4], np.int32)}, ArgumentError, "with no 0 first"),
        ({"offsets": np.zeros((2, 1), np.int32)}, ArgumentError, "one axis"),
        ({"a": np.zeros((2, 4, 3), np.float32)}, ArgumentError, r"are \(T, K\) and \(G, K, N\)"),
        ({"a": np.zeros((4, 5), np.float32)}, ArgumentError, r"5 columns, but b \(2, 3, 6\) has 3 rows"),
        ({"a": np.zeros((4, 3), np.int8)}, ArgumentTypeError, "takes f32, f16, bf16, f8e4m3, f8e4m3fnuz, not i8"),
        ({"bias": np.zeros(6, np.float32)}, ArgumentError, r"where \(2, 6\) is needed"),
        ({"b": np.zeros((3, 6), np.float32), "epilogue": "gate * up"}, ArgumentError, "a gate is for the form rows"),
    ],
)
def test_a_bad_call_is_named(shipped, changes, error, message):
    usual = {"a": np.zeros((4, 3), np.float32), "b": np.zeros((2, 3, 6), np.float32), "offsets": np.int32([2, 4])}
    with pytest.raises(error, match=message):
        shipped.grouped_gemm(**usual | changes)


@pytest.mark.gpu
def test_one_graph_follows_its_offsets(shipped):
    torch = pytest.importorskip("torch")
    a, w, dy = (
        torch.from_numpy(each.astype(np.float32)).cuda().bfloat16()
        for each in integers((ROWS, 72), (8, 40, 72), (ROWS, 40))
    )
    offsets, out = torch.zeros(8, dtype=torch.int32, device="cuda"), torch.empty_like(dy)

    def step():
        shipped.grouped_gemm(a, w.mT, offsets, out.fill_(77))
        return shipped.grouped_gemm(dy.T, a, offsets)

    step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        gradient = step()
    for given in OFFSETS.values():
        given = [*given, *[given[-1]] * (8 - len(given))]
        offsets.copy_(torch.tensor(given))
        graph.replay()
        ends = np.maximum.accumulate(np.clip(given, 0, ROWS)).tolist()
        for group, rows in enumerate(slices(ends)):
            assert torch.equal(out[rows], (a[rows].double() @ w[group].T.double()).bfloat16())
            assert torch.equal(gradient[group], (dy[rows].T.double() @ a[rows].double()).bfloat16())
        assert (out[ends[-1] :] == 77).all()
