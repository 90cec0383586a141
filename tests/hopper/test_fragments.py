"""Shared-memory layouts against the PTX manual's rules, written out here a second time."""

import itertools

import numpy as np
import pytest

from tilewright import parse_problem
from tilewright_codegen.epilogue import Epilogue
from tilewright_codegen.kernels.hopper.fragments import Fragments
from tilewright_codegen.kernels.hopper.panels import Operand
from tilewright_codegen.kernels.hopper.tile_choice import derive_tile
from tilewright_codegen.layout import bank_conflicts, prove_covers, tabulate
from tilewright_codegen.targets import find_target

SHAPES = [(128, 256), (128, 224), (128, 112), (64, 8), (8, 64), (48, 128), (160, 128)]


def fragments_of(m, n, out="f16", gating=None, k_major=True):
    form = gating and parse_problem(f'gemm m=2 n=2 k=2 dtype=f16 epilogue="gate * up" gating={gating}').form
    keys = {"m": m, "n": n, "k": 64}
    return Fragments(derive_tile(keys, Epilogue("f16", out, form), find_target("sm_90a"), (True, k_major)))


@pytest.mark.parametrize(("shape", "out"), list(itertools.product(SHAPES, ["f16", "f32"])))
def test_a_chunks_values_fill_its_slot_once(shape, out):
    fragments = fragments_of(*shape, out)
    staging = fragments.tile.staging
    places = tabulate(fragments.staged_value, 128, fragments.values)
    prove_covers(places // staging.element_bytes, staging.lines * staging.length)


@pytest.mark.parametrize("shape", SHAPES)
def test_stmatrix_puts_each_value_where_tma_reads_it_without_bank_conflicts(shape):
    fragments = fragments_of(*shape)
    matrices = fragments.tile.matrices
    rows = tabulate(fragments.matrix_row, 128, fragments.values // (2 * matrices))
    for thread, value in itertools.product(range(128), range(fragments.values)):
        warp, lane = divmod(thread, 32)
        store, matrix = divmod(value // 2, matrices)
        row, column = lane // 4, lane % 4 * 2 + value % 2
        if fragments.tile.swap:
            row, column = column, row
        assert rows[warp * 32 + matrix * 8 + row, store] + 2 * column == fragments.staged_value(thread, value)
    assert bank_conflicts(rows[: 8 * matrices], 16) == 0


@pytest.mark.parametrize("gating", ["halves", "pairs"])
@pytest.mark.parametrize("shape", [(128, 256), (128, 224), (8, 64), (160, 128)])
def test_a_gates_results_fill_their_slot_once(shape, gating):
    fragments = fragments_of(*shape, gating=gating)
    staging = fragments.tile.staging
    assert staging.lines * staging.length == 128 * fragments.values // 2
    prove_covers(tabulate(fragments.staged_value, 128, fragments.tile.results) // 2, staging.lines * staging.length)


@pytest.mark.parametrize("k_major", [True, False])
@pytest.mark.parametrize(("m", "n", "run"), [(128, 256, 128), (128, 192, 96), (8, 64, 32), (160, 256, 32)])
def test_the_boxes_of_a_gate_fill_the_stage_in_alternate_runs(m, n, run, k_major):
    tile = fragments_of(m, n, gating="halves", k_major=k_major).tile
    panels, stage = tile.b.panels, {}
    for half, feed in enumerate(tile.feeds[1:]):
        for box, line, along in itertools.product(feed.boxes, range(tile.b.box_lines), range(panels.width)):
            outer, depth = (line, along) if k_major else (along, line)
            stage[box.byte_offset + line * panels.line_bytes + 2 * along] = half, box.outer + outer, box.depth + depth
    assert len(stage) == n * tile.k
    for column, k in itertools.product(range(n), [0, 17, 63]):
        assert stage[tile.b.offset(column, k)] == (column // run % 2, column // (2 * run) * run + column % run, k)


def wgmma_reads(descriptor, k_major, outer, k, size):
    """The byte at which wgmma finds an element, from the fields of a descriptor."""
    line = {1: 128, 2: 64, 3: 32}[descriptor >> 62]
    start, leading, stride = (16 * (descriptor >> shift & 0x3FFF) for shift in (0, 16, 32))
    if k_major:
        plain = start + outer // 8 * stride + outer % 8 * line + k * size
    else:
        plain = start + outer * size // line * leading + outer * size % line + k // 8 * stride + k % 8 * line
    return plain ^ (plain >> 7) % (line // 16) << 4


@pytest.mark.parametrize(
    ("extent", "depth", "size", "k_major"),
    [
        (256, 64, 2, True),
        (40, 128, 2, True),
        (64, 16, 2, True),
        (128, 128, 1, True),
        (256, 64, 2, False),
        (160, 64, 2, False),
        (48, 128, 2, False),
    ],
)
def test_descriptors_find_what_tma_wrote(extent, depth, size, k_major):
    operand = Operand("b", extent, depth, size, k_major)
    outer, k = np.indices((extent, 32 // size))
    for first_k in range(0, depth, 32 // size):
        read = wgmma_reads(operand.descriptor + operand.offset(0, first_k) // 16, k_major, outer, k, size)
        written = operand.panels.address(*((outer, first_k + k) if k_major else (first_k + k, outer)))
        np.testing.assert_array_equal(read, written)
