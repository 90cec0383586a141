"""What static shapes gain: each problem on its chosen instance, with sizes as arguments and with them compiled in.

python benchmarks/static_shapes.py benchmarks/migraphx_gemm.txt --target cpu --dtype f32
"""

import argparse
import statistics
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from tilewright import Plan
from tilewright_codegen import on_demand
from tilewright_codegen.measure import timing
from tilewright_codegen.measure.verification.stage import Stage
from tilewright_codegen.targets import find_target
from tilewright_codegen.workloads import read_workload


def compare(stage: Stage, plans: dict[str, Plan]) -> dict[str, float]:
    """Each plan's time in microseconds, after a check of its result."""
    first = plans["general"]
    staged = stage.place(first.problem, timing.operand_sets(first.problem, find_target(first.target)))
    for plan in plans.values():
        if not staged.check(plan).correct:
            raise SystemExit(f"{plan.instance.name} is wrong on {plan.problem}")
    contenders = {kind: partial(staged.launch, plan) for kind, plan in plans.items()}
    return timing.median_times_us(contenders, staged, first.choice.solution.estimate_us)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="+")
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--dtype", help="run every problem in this type")
    parser.add_argument("--every", type=int, default=1, help="take every Nth problem")
    options = parser.parse_args()

    problems = [entry.problem for entry in read_workload(options.workloads).entries[:: options.every]]
    if options.dtype:
        problems = [problem.replace(dtype=options.dtype) for problem in problems]
    libraries = {kind: on_demand(targets=options.target, static=kind == "static") for kind in ("general", "static")}
    with ThreadPoolExecutor() as threads:  # all compiling ends before any timing starts
        pairs = list(threads.map(lambda each: {kind: lib.plan(each) for kind, lib in libraries.items()}, problems))

    gains = []
    device = pairs[0]["general"].device
    print(f"{device.name}, {device.units} units\n{'general us':>11} {'static us':>11} {'gain':>5}  problem")
    with Stage(device) as stage:
        for problem, plans in zip(problems, pairs, strict=True):
            times = compare(stage, plans)
            gains.append(times["general"] / times["static"])
            print(f"{times['general']:11.2f} {times['static']:11.2f} {gains[-1]:5.2f}  {problem}")
    mean = statistics.geometric_mean(gains)
    print(f"gain over {len(gains)} problems: geometric mean {mean:.3f}, from {min(gains):.2f} to {max(gains):.2f}")


if __name__ == "__main__":
    main()
