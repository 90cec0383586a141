import math

import numpy as np
import pytest

from tilewright_codegen.compile import compile_source
from tilewright_codegen.contract import Matrix
from tilewright_codegen.emulator.kernel import host_target
from tilewright_codegen.recipe import Pointer
from tilewright_codegen.support import copy_launch
from tilewright_codegen.targets import find_target

ELEMENTS = {"i8": np.uint8, "f16": np.uint16, "f32": np.uint32}
CASES = [(host_target(), "f16", 1), ("sm_90a", "f16", 1), ("gfx942", "i8", 1), ("gfx1100", "f32", 3)]
POISON = 0xAB


def strided_views(dtype, plane_axes):
    """Seeded views of poisoned buffers: offset, permuted, stepped and reversed."""
    random = np.random.default_rng(0)
    for case, matrix in enumerate([(1, 1), (3, 700), (70, 133), (600, 3), (17, 64)] * 4):
        shape = (*random.integers(1, 3, plane_axes).tolist(), *matrix)
        order = random.permutation(len(shape)) if case >= 5 else np.arange(len(shape))
        steps = random.choice([1, -1, 2], len(shape)) if case >= 10 else np.ones(len(shape), int)
        whole = np.full([shape[axis] * 2 + 3 for axis in order], POISON, dtype)
        view = whole.transpose(np.argsort(order))[tuple(slice(None, None, step) for step in steps)]
        yield whole, view[tuple(slice(1, 1 + size) for size in shape)]


def launch_for(target, dtype, view, outward):
    *plane_strides, row_stride, column_stride = (stride // view.itemsize for stride in view.strides)
    matrix = Matrix("a", Pointer("a"), dtype, *view.shape[-2:], row_stride, column_stride, 0, view.itemsize)
    pitch = math.ceil(view.shape[-1] / 16) * 16
    planes = list(zip(view.shape[:-2], plane_strides, strict=True))
    launch = copy_launch(target, matrix, planes, Pointer("workspace"), pitch=pitch, outward=outward, when=True)
    return launch, np.full((*view.shape[:-1], pitch), POISON, view.dtype)


@pytest.mark.parametrize(("name", "dtype", "plane_axes"), CASES)
def test_repacking_copies_any_strides_and_pads_with_zeros(run_launch, name, dtype, plane_axes):
    target, random = find_target(name), np.random.default_rng(1)
    for _, view in strided_views(ELEMENTS[dtype], plane_axes):
        view[...] = random.integers(1, np.iinfo(view.dtype).max, view.shape)
        for source in (view, np.broadcast_to(view[..., :1, :], view.shape), np.broadcast_to(view[..., :1], view.shape)):
            launch, dense = launch_for(target, dtype, source, outward=False)
            run_launch(target, launch, a=source, workspace=dense)
            np.testing.assert_array_equal(dense[..., : view.shape[-1]], source)
            assert not dense[..., view.shape[-1] :].any()


@pytest.mark.parametrize(("name", "dtype", "plane_axes"), CASES)
def test_unpacking_writes_only_the_operand(run_launch, name, dtype, plane_axes):
    target, random = find_target(name), np.random.default_rng(2)
    for whole, view in strided_views(ELEMENTS[dtype], plane_axes):
        launch, dense = launch_for(target, dtype, view, outward=True)
        dense[...] = random.integers(0, POISON, dense.shape)
        run_launch(target, launch, a=view, workspace=dense)
        np.testing.assert_array_equal(view, dense[..., : view.shape[-1]])
        assert np.count_nonzero(whole != POISON) == view.size


def test_a_huge_copy_keeps_within_hip_grid_limits_and_registers():
    matrix = Matrix("a", Pointer("a"), "f16", 1, 3, 0, 1, 0, 2)
    target = find_target("gfx942")
    launch = copy_launch(target, matrix, [(2**33, 3)], Pointer("workspace"), pitch=8, outward=False, when=True)
    assert launch.grid[0] * launch.block[0] < 2**32
    assert launch.grid[1] < 2**16
    assert math.prod(launch.grid) >= 2**33
    assert compile_source(launch.source(), target).kernels[launch.kernel.symbol].resources.scratch_bytes == 0
