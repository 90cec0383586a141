"""What the real compilers make of the main loop."""

import pytest

from tilewright_codegen.blueprint import derive
from tilewright_codegen.compile import compile_source
from tilewright_codegen.contract import Request
from tilewright_codegen.inspect.main_loop import find_main_loop
from tilewright_codegen.kernels.few_rows.cost import step_instructions
from tilewright_codegen.targets import find_target


def compiled(target, weight, tile):
    machine = find_target(target)
    blueprint = derive(Request(machine, "gemm", "few_rows", "bf16", "bf16", "rrr", "mnk_padding", tile, weight=weight))
    solution = blueprint.solution()
    launch = solution.launches[solution.main]
    binary = compile_source(launch.source(), machine)
    resources = binary.kernels[launch.kernel.symbol].resources
    assert resources.spill_bytes == resources.scratch_bytes == 0
    return blueprint.design.tiling, find_main_loop(binary.assembly, machine.kind), resources


@pytest.mark.parametrize(("target", "weight"), [("gfx942", "u4"), ("gfx950", "f4e2m1"), ("gfx1100", "u4")])
def test_an_amd_loop_keeps_to_registers_and_to_the_models_count(target, weight):
    tiling, loop, _ = compiled(target, weight, {"m": 16, "n": 64, "k": 512, "group": 128 if weight == "u4" else 32})
    assert not {"barrier", "shared read", "shared write"} & loop.kinds.keys()
    wide = sum(count for opcode, count in loop.kinds["global load"].items() if opcode.endswith(("x4", "b128")))
    assert wide >= tiling.step_loads + tiling.row_loads
    assert sum(map(loop.count, ("vector", "multiply-add", "matrix"))) < 1.35 * step_instructions(tiling)


def test_an_h100_keeps_32_kb_of_weights_in_flight_on_a_unit():
    pytest.importorskip("cuda.bindings.nvrtc")
    tiling, loop, resources = compiled("sm_90a", "u4", {"m": 8, "n": 32, "k": 1024, "group": 128})
    assert not {"barrier", "shared read", "shared write"} & loop.kinds.keys()
    blocks = tiling.target.resident_blocks(tiling.threads, resources.registers, tiling.shared_bytes)
    assert blocks * tiling.n * tiling.k // 2 >= 32 * 1024
