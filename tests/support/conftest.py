import ctypes
import functools
import struct

import pytest
from numpy.lib.array_utils import byte_bounds

from tilewright.manifest.launches import FORMATS
from tilewright_codegen.compile import compile_source
from tilewright_codegen.emulator.kernel import EmulatedKernel
from tilewright_codegen.recipe import Pointer, evaluate

#: So few that a block must take several runs of work.
DEVICE = {"units": 3}
emulated = functools.cache(EmulatedKernel)


@pytest.fixture
def run_launch(tmp_path):
    """Runs a launch made of plain numbers on named arrays. The emulator faults on any access outside them."""

    def run(target, launch, **arrays):
        if not launch.when:
            return
        values = [evaluate(argument.value, DEVICE) for argument in launch.arguments]
        values = [v if not isinstance(v, Pointer) else arrays[v.buffer].ctypes.data if v.buffer else 0 for v in values]
        packed = struct.pack("".join(FORMATS[argument.type] for argument in launch.arguments), *values)
        if target.is_gpu:
            kernel = emulated(launch.source(), launch.kernel.symbol, target)
            grid = tuple(evaluate(size, DEVICE) for size in launch.grid)
            kernel.run(grid, launch.block, 0, packed, list(map(byte_bounds, arrays.values())))
            return
        binary = tmp_path / f"{launch.kernel.symbol}.so"
        if not binary.exists():
            binary.write_bytes(compile_source(launch.source(), target).data)
        for block in range(launch.grid[0]):
            ctypes.CDLL(str(binary))[launch.kernel.symbol](packed, ctypes.c_int64(block), None)

    return run
