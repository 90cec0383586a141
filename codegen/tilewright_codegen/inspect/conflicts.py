"""Counts bank conflicts from the addresses that one block of a kernel really uses, in the emulator."""

import numpy as np
from numpy.typing import NDArray

from tilewright.manifest import Manifest
from tilewright.manifest.launches import ArgumentPacker, Launch
from tilewright.manifest.recipes import buffer_slots
from tilewright.select.selector import Choice

from ..emulator.device import EmulatedDevice
from ..emulator.kernel import EVENTS, EmulatedKernel
from ..kernels.block_mma.banks import Swizzles, Traffic
from ..ops import lowering_of
from ..targets import Target


def bank_conflicts(manifest: Manifest, choice: Choice, launch: Launch, source: str, target: Target) -> dict[str, int]:
    """The extra cycles of the worst read and write of shared memory, in the main loop and after it. 0 is none."""
    trace = trace_block(choice, launch, EmulatedKernel(source, launch.symbol, target, optimized=False), manifest)
    # With several steps, only the main loop's code has run by the last matrix step. Where there is none, the last load
    # from global memory stands in, though a formula's operand would come later.
    steps, loads = (np.flatnonzero(trace["event"] == EVENTS.index(event)) for event in ("matrix step", "global read"))
    in_main_loop = np.isin(trace["site"], trace["site"][: (steps if len(steps) else loads).max(initial=0)])
    worst = {}
    for part, records in (("main loop", trace[in_main_loop]), ("epilogue", trace[~in_main_loop])):
        for event in ("read", "write"):
            accesses = records[records["event"] == EVENTS.index(f"shared {event}")]
            if len(accesses):
                worst[f"{part} {event}s"] = _worst(accesses, event == "read", target)
    return worst


def trace_block(
    choice: Choice, launch: Launch, kernel: EmulatedKernel, manifest: Manifest | None = None
) -> NDArray[np.void]:
    """Where data decide what a block does, as offsets do, the launches before it run first, from the `manifest`."""
    device, problem = EmulatedDevice(kernel.target), choice.query.problem
    spans = {name: operand.span() for name, operand in problem.operands.items()}
    spans["workspace"] = 0, choice.solution.workspace_bytes
    addresses = {
        slot: device.allocate(spans[name][1] - spans[name][0], 0) - spans[name][0]
        for name, slot in buffer_slots(problem).items()
    }
    ordered = tuple(addresses.get(slot, 0) for slot in range(len(addresses)))
    if manifest and (chosen := lowering_of(problem.op).definition.chosen_arrays(problem, True, 0)):
        for name, values in chosen.items():
            problem.operands[name].host_view(ordered[buffer_slots(problem)[name]])[...] = values
        for earlier in choice.solution.launches[: choice.solution.launches.index(launch)]:
            device.launcher(manifest, kernel.target.name, earlier)(ordered, 0)
    arguments = ArgumentPacker(launch)(ordered)
    return kernel.trace(launch.grid, launch.block, launch.shared_bytes, arguments, device.buffers)


def _worst(accesses: NDArray[np.void], is_read: bool, target: Target) -> int:
    """The lanes of a wave that reach one place in the code for the same time make one access."""
    worst = 0
    for site in np.unique(accesses["site"]):
        here = accesses[accesses["site"] == site]
        for wave in np.unique(here["thread"] // target.wave_size):
            records = here[here["thread"] // target.wave_size == wave]
            lanes = [records["address"][records["thread"] == thread] for thread in np.unique(records["thread"])]
            # `ldmatrix` may take its rows from part of a warp. Elsewhere, only what whole waves do is counted.
            if len(lanes) == target.wave_size or (target.kind == "cuda" and len(lanes) % 8 == 0):
                times = min(map(len, lanes))
                traffic = Traffic(np.array([lane[:times] for lane in lanes]), int(records["bytes"][0]), 1, is_read)
                worst = max(worst, traffic.conflicts(Swizzles(), target))
    return worst
