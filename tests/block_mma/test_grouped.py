"""Grouped products in the emulator, which also faults on stray accesses, against NumPy on small integers."""

import itertools
import json

import numpy as np
import pytest

import tilewright_codegen

ENDS = np.int32([0, 37, 37, 37, 40, 72, 72])  # empty groups first, in a row and last; the rows go on to 80
RANGES = list(itertools.pairwise([0, *ENDS]))
PLAIN = {"m": 16, "n": 32, "k": 32}
PIPELINED = {"m": 32, "n": 32, "k": 64, "pipeline": "interleaved"}


@pytest.fixture
def library_of(tmp_path):
    def make(op, target, layout, tile, **keys):
        spec = {"version": 1, "op": op, "kernel": "block_mma", "targets": [target], "dtypes": ["f16"]}
        (tmp_path / "spec.yaml").write_text(json.dumps(spec | {"layouts": [layout], "tiles": [tile], **keys}))
        return tilewright_codegen.emulate(tilewright_codegen.generate(tmp_path / "spec.yaml", tmp_path / "lib"))

    return make


def integers(*shape):
    return np.random.default_rng(shape).integers(-1, 2, shape).astype(np.float16)


@pytest.mark.parametrize(("target", "tile"), [("gfx942", PIPELINED), ("sm_90a", PLAIN)])
def test_each_group_of_rows_meets_its_own_matrix_and_bias(library_of, target, tile):
    a, b, bias = integers(80, 72), integers(len(ENDS), 72, 40), integers(len(ENDS), 40)
    out, expected = np.full((2, 80, 40), 77, np.float16)
    for group, (start, end) in enumerate(RANGES):
        expected[start:end] = a[start:end] @ b[group] + bias[group]
    library_of("grouped_gemm", target, "rrr", tile).grouped_gemm(a, b, ENDS, bias=bias, out=out)
    assert np.array_equal(out, expected)


@pytest.mark.parametrize("target", ["gfx942", "sm_90a"])
def test_a_group_of_k_sees_nothing_of_its_neighbours(library_of, target):
    a, b = integers(80, 24).T, integers(80, 40)
    a[:, 37], b[37], a[:, 72:], b[72:] = np.nan, np.nan, np.nan, np.nan
    library = library_of("grouped_gemm", target, "crr", PLAIN, directions=["weights"])
    expected = np.stack([a[:, start:end] @ b[start:end] for start, end in RANGES])
    assert np.array_equal(library.grouped_gemm(a, b, ENDS), expected, equal_nan=True)


@pytest.mark.parametrize(
    ("target", "tile", "gating", "repack"),
    [("gfx942", PIPELINED, "pairs", False), ("sm_80", PLAIN, "halves", False), ("gfx1100", PLAIN, "halves", True)],
)
def test_experts_gather_their_rows_as_they_load(library_of, target, tile, gating, repack):
    formula = {"formula": "relu(gate) * up", "gating": gating}
    library = library_of("experts", target, "rr", tile, epilogues=[formula], repack=repack)
    x, gate_up, down, weights = integers(30, 16), integers(3, 16, 48), integers(3, 24, 16), integers(30, 2)
    ids = np.random.default_rng(0).integers(0, 3, (30, 2), np.int32)
    acc = np.einsum("th,tjhn->tjn", x.astype(float), gate_up[ids].astype(float))
    gate, up = np.split(acc, 2, -1) if gating == "halves" else (acc[..., ::2], acc[..., 1::2])
    expected = np.einsum("tji,tjih,tj->th", np.maximum(gate, 0) * up, down[ids].astype(float), weights.astype(float))
    found = library.experts(x, ids, weights, gate_up, down, epilogue=formula["formula"], gating=gating)
    assert np.array_equal(found, expected)
    line = f"experts tokens=30 experts=3 top=2 hidden=16 intermediate=24 dtype=f16 layout=rr gating={gating}"
    launches = library.choose(f'{line} epilogue="relu(gate) * up"', target).solution.launches
    assert [each.symbol.startswith("block_mma") for each in launches] == [False, True, True, False]
