"""Which thread holds which element of a `block_mma` tile, from the index functions that its source is printed from."""

import numpy as np
from numpy.typing import NDArray

from tilewright import ArgumentError
from tilewright.manifest import Instance

from ..blueprint import derive
from ..contract import Request
from ..kernels import find_family
from ..kernels.block_mma.design import BlockDesign
from ..kernels.block_mma.operand import Operand
from ..kernels.block_mma.shuffle import Shuffle
from ..layout import tabulate
from ..layout.proofs import BANK_BYTES
from ..targets import find_target
from .drawing import Panel, draw


def draw_layouts(instance: Instance) -> str:
    """The SVG text."""
    return draw(instance.name, layout_panels(instance), find_target(instance.target).wave_size)


def layout_panels(instance: Instance) -> list[list[Panel]]:
    """A row of panels each for A, B and the sums. With a column-major C they show the transposed problem."""
    keys = find_family(instance.kernel).tile_keys
    request = Request(
        find_target(instance.target),
        *(instance.op, instance.kernel, instance.dtype, instance.out_dtype, instance.layout, instance.specialization),
        {key: value for key, value in instance.tile.items() if key in keys},
        instance.direction,
        instance.repack,
        weight=instance.weight or "",
        precision=instance.precision,
    )
    design = derive(request).design
    if not isinstance(design, BlockDesign):
        raise ArgumentError(f"only block_mma's layouts can be drawn, and {instance.name} is {instance.kernel}")
    tiling = design.tiling
    wave_steps = tiling.atom.lanes, tiling.atom.lanes * tiling.a.waves
    return [*map(_operand_panels, (tiling.a, tiling.b), wave_steps), _sum_panels(tiling.shuffle)]


def _operand_panels(operand: Operand, wave_step: int) -> list[Panel]:
    name, outer = operand.name.upper(), "m" if operand.name == "a" else "n"
    positions = np.arange(operand.size)
    depths, outers = divmod(positions, operand.extent)
    pairs = zip(outers, depths, strict=True) if name == "A" else zip(depths, outers, strict=True)
    elements = np.array([f"{name}[{row},{column}]" for row, column in pairs])

    copied = tabulate(operand.written, operand.threads, operand.size // operand.threads)
    fetchers = _holders(copied, np.arange(operand.threads)[:, None])
    held = tabulate(operand.fragments, *(mode.size for mode in operand.fragments))
    lane, wave = np.indices(held.shape)[:2]

    # Neighbours in global memory stand side by side.
    tile = positions.reshape(operand.depth, operand.extent)
    tile, axes = (tile.T, f"{outer} down, k across") if operand.along_k else (tile, f"k down, {outer} across")
    line = np.gcd(operand.target.banks * BANK_BYTES // operand.element_bytes, operand.size)
    shared = np.argsort(operand.shared_byte(positions)).reshape(-1, line)
    return [
        Panel(f"{name} in global memory: the thread that loads", axes, fetchers[tile], elements[tile]),
        Panel(f"{name} in shared memory: the thread that writes", "banks across", fetchers[shared], elements[shared]),
        Panel(
            f"{name} in registers: the first thread that holds",
            axes,
            _holders(held, lane + wave * wave_step)[tile],
            elements[tile],
        ),
    ]


def _sum_panels(shuffle: Shuffle) -> list[Panel]:
    offsets = np.arange(shuffle.size)
    elements = np.array([f"C[{offset // shuffle.columns},{offset % shuffle.columns}]" for offset in offsets])
    owned = tabulate(shuffle.owners, *(mode.size for mode in shuffle.owners))
    lane, wave_m, wave_n = np.indices(owned.shape)[:3]
    owners = _holders(owned, lane + shuffle.atom.lanes * (wave_m + shuffle.waves[0] * wave_n))
    storers = offsets // shuffle.vector % shuffle.threads
    tile, axes = offsets.reshape(shuffle.rows, shuffle.columns), "one round of the shuffle; m down, n across"
    return [
        Panel("C in registers: the thread that sums", axes, owners[tile], elements[tile]),
        Panel("C in global memory: the thread that stores", axes, storers[tile], elements[tile]),
    ]


def _holders(positions: NDArray[np.int64], threads: NDArray[np.int64]) -> NDArray[np.int64]:
    """For each position, the lowest of the threads that have it."""
    lowest = np.full(positions.max() + 1, threads.max())
    np.minimum.at(lowest, positions, np.broadcast_to(threads, positions.shape))
    return lowest
