from dataclasses import replace

import numpy as np
import pytest

from tilewright_codegen.contract import Matrix
from tilewright_codegen.emulator import KernelFault
from tilewright_codegen.emulator.kernel import host_target
from tilewright_codegen.recipe import Kernel, Pointer
from tilewright_codegen.support.groups import BAND, Groups
from tilewright_codegen.support.routing import Router, Sorted, gather_launch, sort_launch
from tilewright_codegen.targets import find_target

TARGETS = [find_target("gfx942"), find_target("sm_90a"), find_target(host_target())]
HEIGHT = 8


def matrix(name, array, dtype="f32"):
    strides = (stride // array.itemsize for stride in array.strides)
    return Matrix(name, Pointer(name), dtype, *array.shape, *strides, 0, array.itemsize)


def sorting(target, ids, experts):
    """The launch, and its arrays by name."""
    groups = Groups(experts, ids.size, Pointer("bounds"))
    strips = groups.cut(HEIGHT, Pointer("table"))
    arrays = {name: np.full(ids.size, -7, np.int32) for name in ("places", "tokens")}
    arrays |= {"bounds": np.full(experts + 1, -7, np.int32), "table": np.full((strips.most + 1, 4), -7, np.int32)}
    arrays |= {"ids": ids, "weights": ids.astype(np.float32) + 0.5, "sorted": np.full(ids.size, np.nan, np.float32)}
    router = Router(matrix("ids", ids), ids.itemsize, matrix("weights", arrays["weights"]), 1)
    into = Sorted(*map(Pointer, ("places", "tokens", "sorted")))
    return sort_launch(target, router, into, groups, {"strip": strips}), arrays


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.kind)
@pytest.mark.parametrize(("tokens", "top", "experts"), [(701, 3, 5), (300, 7, 1100), (1, 1, 1)])
def test_the_sort_is_stable_and_lists_every_strip(run_launch, target, tokens, top, experts):
    ids = np.random.default_rng(0).integers(-1, experts + 1, (top, tokens)).T
    launch, arrays = sorting(target, ids, experts)
    run_launch(target, launch, **arrays)

    flat = ids.ravel()
    valid = np.flatnonzero((flat >= 0) & (flat < experts))
    order = valid[np.argsort(flat[valid], kind="stable")]
    places, padding = np.full(flat.size, -1), np.zeros(flat.size - order.size)
    places[order] = np.arange(order.size)
    np.testing.assert_array_equal(arrays["places"], places)
    np.testing.assert_array_equal(arrays["tokens"], np.r_[order // top, padding])
    np.testing.assert_array_equal(arrays["sorted"], np.r_[flat[order] + 0.5, padding])
    bounds, bands = np.searchsorted(flat[order], np.arange(experts + 1)), []
    np.testing.assert_array_equal(arrays["bounds"], bounds)
    for expert in range(experts):
        for row in range(bounds[expert], bounds[expert + 1], BAND * HEIGHT):
            end = min(row + BAND * HEIGHT, bounds[expert + 1])
            bands += [[expert, row, end, len(bands)]] * -((row - end) // HEIGHT)
    assert (arrays["table"][0, 0], arrays["table"][1 : 1 + len(bands)].tolist()) == (len(bands), bands)


@pytest.mark.parametrize(
    "before", ["const Scanned sizes", "for (i32 choice = thread;", "if (expert < (u32)count) atomic"]
)
def test_the_emulator_sees_a_race_with_atomics_in_shared_memory(run_launch, before):
    launch, arrays = sorting(TARGETS[0], np.arange(80).reshape(40, 2) % 3, 3)
    head, tail = launch.source().split(before)
    source = "".join(head.rsplit("block_barrier();", 1)) + before + tail
    with pytest.raises(KernelFault, match="missing barrier"):
        run_launch(TARGETS[0], replace(launch, kernel=Kernel(launch.kernel.symbol, lambda _: source)), **arrays)


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.kind)
@pytest.mark.parametrize(("columns", "step"), [(300, 1), (13, -2)])
def test_gathered_rows_end_in_zeros(run_launch, target, columns, step):
    x = np.arange(5 * columns * abs(step), dtype=np.float32).reshape(5, -1)[:, ::step]
    index, out = np.int32([4, 0, 0, 2] * 5), np.full((20, columns + -columns % 4), np.nan, np.float32)
    launch = gather_launch(target, matrix("x", x), Pointer("index"), matrix("out", out[:, :columns]))
    run_launch(target, launch, x=x, index=index, out=out)
    np.testing.assert_array_equal(out, np.pad(x[index], ((0, 0), (0, -columns % 4))))
