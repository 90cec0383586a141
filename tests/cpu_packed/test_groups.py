"""The grouped scheduler on each path, with tiles so small that groups span several strips and bands."""

import numpy as np
import pytest

PACKED, FEW_ROWS = "m: 30, n: 96, k: 8, depth: 40, group_n: 32", "m: 6, n: 64, k: 8, depth: 40"
SIZES = [0, 1, 0, 0, 131, 6, 37, 0]
ENDS = np.cumsum(SIZES, dtype=np.int32)
RANGES = [slice(end - size, end) for end, size in zip(ENDS, SIZES, strict=True)]
ROWS = sum(SIZES) + 5  # the last five are in no group


@pytest.fixture
def library_of(build_library):
    def build(op, tile, layout, more=""):
        return build_library(
            f"{{version: 1, name: one, op: {op}, kernel: cpu_packed, targets: [cpu], dtypes: [f32],"
            f" layouts: [{layout}], specializations: [mnk_padding], tiles: [{{{tile}}}], {more}}}"
        )

    return build


def integers(seed, *shape):
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(np.float32)


@pytest.mark.parametrize("tile", [PACKED, FEW_ROWS])
def test_each_group_of_rows_meets_its_own_matrix_and_bias(library_of, monkeypatch, tile):
    library = library_of("grouped_gemm", tile, "rrr")
    a, b, bias = integers(1, ROWS, 91), integers(2, len(SIZES), 91, 203), integers(3, len(SIZES), 203)
    expected = np.full((ROWS, 203), 0.5, np.float32)
    for group, rows in enumerate(RANGES):
        expected[rows] = a[rows] @ b[group] + bias[group]
    for threads in (1, 13):
        monkeypatch.setenv("TILEWRIGHT_NUM_THREADS", str(threads))
        out = np.full_like(expected, 0.5)
        assert np.array_equal(library.grouped_gemm(a, b, ENDS, bias=bias, out=out), expected)


def test_a_row_has_the_bits_of_the_dense_product_in_any_group(library_of):
    random = np.random.default_rng(0)
    a, b = random.standard_normal((ROWS, 91), np.float32), random.standard_normal((len(SIZES), 91, 75), np.float32)
    dense = library_of("gemm", PACKED, "rrr")
    for tile in (PACKED, FEW_ROWS):
        out = library_of("grouped_gemm", tile, "rrr").grouped_gemm(a, b, ENDS, batch_invariant=True)
        for group, rows in enumerate(RANGES):
            assert out[rows].tobytes() == dense.gemm(a, b[group])[rows].tobytes()


def test_each_group_of_k_sums_only_its_own_range(library_of):
    library = library_of("grouped_gemm", PACKED, "crr", "directions: [weights]")
    a, b = integers(1, ROWS, 47), integers(2, ROWS, 113)
    a[ENDS[-1] :] = b[ENDS[-1] :] = np.nan
    out = library.grouped_gemm(a.T, b, ENDS, out=np.full((len(SIZES), 47, 113), np.nan, np.float32))
    assert np.array_equal(out, [a[rows].T @ b[rows] for rows in RANGES])


@pytest.mark.parametrize("tile", [PACKED, FEW_ROWS])
def test_experts_read_their_tokens_in_place(library_of, tile):
    gate = "relu(gate) * up"
    library = library_of("experts", tile, "cc", f"epilogues: [{{formula: '{gate}', gating: halves}}]")
    x, weights = integers(1, 50, 43), integers(2, 50, 2)
    gate_up, down = integers(3, 3, 2 * 53, 43).swapaxes(1, 2), integers(4, 3, 43, 53).swapaxes(1, 2)
    ids = np.random.default_rng(5).integers(-1, 4, (50, 2))
    expected = np.zeros(x.shape)
    for (token, choice), expert in np.ndenumerate(ids):
        if 0 <= expert < 3:
            first, up = np.split(x[token].astype(np.float64) @ gate_up[expert], 2)
            expected[token] += weights[token, choice] * (np.maximum(first, 0) * up @ down[expert])
    assert np.array_equal(library.experts(x, ids, weights, gate_up, down, epilogue=gate), expected)
    launches = library.choose(
        f'experts tokens=50 experts=3 top=2 hidden=43 intermediate=53 layout=cc epilogue="{gate}"'
    )
    assert [each.symbol.startswith("grouped_gemm") for each in launches.solution.launches] == [False, True, True, False]
