"""What a fused epilogue costs beside our plain product, and what SwiGLU gains over PyTorch.

`cost` divides a fused product's time by that of the plain one plus its extra bytes at the target's bandwidth. `swiglu`
times both ways that models hold the weights, joined and as two matrices; each side reads the same ones.

python benchmarks/epilogues.py --target sm_90a
"""

import argparse
import os
import statistics
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import tilewright
from tilewright import Plan, Problem
from tilewright_codegen import on_demand
from tilewright_codegen.measure import timing
from tilewright_codegen.measure.timing.peers import peer_for
from tilewright_codegen.measure.verification.stage import Stage, Staged, bytes_moved
from tilewright_codegen.targets import find_target
from tilewright_codegen.workloads import read_workload

HERE = Path(__file__).parent
FUSED = {"residual": {"epilogue": "acc + skip", "operands": "skip:full"}, "gate": {"epilogue": "silu(gate) * up"}}
Plans = Mapping[str, Plan]


def checked(stage: Stage, plan: Plan, sets: int = 1) -> Staged:
    staged = stage.place(plan.problem, sets)
    if fault := staged.check(plan).fault:
        raise SystemExit(f"{plan} is wrong: {fault}")
    return staged


def sizes(problem: Problem) -> str:
    return "x".join(map(str, problem.gemm_sizes[1:]))


def summary(ratios: Sequence[float], worst: float) -> str:
    return f"geometric mean {statistics.geometric_mean(ratios):.3f}, worst {worst:.3f}, of {len(ratios)} problems"


def report_costs(stage: Stage, rows: Sequence[Plans]) -> None:
    costs: dict[str, list[float]] = {name: [] for name in FUSED}
    print(f"{'m x n x k':>18} {'plain us':>9}", *(f"{name + ' us':>12} {'cost':>6}" for name in FUSED), " instances")
    for plans in rows:
        plain, target = plans["plain"], find_target(plans["plain"].target)
        sets = max(timing.operand_sets(plan.problem, target) for plan in plans.values())
        checked(stage, plain)
        checked(stage, plans["gate"])
        staged = checked(stage, plans["residual"], sets)  # its operands serve all three
        contenders = {name: partial(staged.launch, plan) for name, plan in plans.items()}
        times = timing.median_times_us(contenders, staged, plain.choice.solution.estimate_us, rounds=15)
        for name in FUSED:
            extra_bytes = max(bytes_moved(plans[name].problem) - bytes_moved(plain.problem), 0)
            costs[name].append(times[name] / (times["plain"] + 1e6 * extra_bytes / target.bandwidth))
        figures = (f"{times[name]:12.1f} {costs[name][-1]:6.3f}" for name in FUSED)
        print(f"{sizes(plain.problem):>18} {times['plain']:9.1f}", *figures, "", *(p.instance for p in plans.values()))
    for name, found in costs.items():
        print(f"{name}: {summary(found, max(found))}", flush=True)


def report_swiglu(stage: Stage, rows: Sequence[Plans]) -> None:
    for weights in rows[0]:
        ratios = []
        print(f"\nSwiGLU, {weights} weights\n{'m x n x k':>18} {'ours us':>9} {'peer us':>9} {'ratio':>6}  instance")
        for plan in (plans[weights] for plans in rows):
            staged = checked(stage, plan, timing.operand_sets(plan.problem, find_target(plan.target)))
            peer = peer_for(staged, plan.device)
            contenders = {"ours": partial(staged.launch, plan), "peer": peer.call}
            times = timing.median_times_us(contenders, staged, plan.choice.solution.estimate_us, 15, peer.stopwatch)
            ratios.append(times["peer"] / times["ours"])
            figures = f"{times['ours']:9.1f} {times['peer']:9.1f} {ratios[-1]:6.3f}"
            print(f"{sizes(plan.problem):>18} {figures}  {plan.instance}", flush=True)
        print(f"{peer.name} over ours: {summary(ratios, min(ratios))}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", choices=["cost", "swiglu"])
    parser.add_argument("--target", default="sm_90a")
    parser.add_argument("--library", help="a built library; by default, kernels are compiled on demand")
    parser.add_argument("--cost", default=HERE / "llama3_gemm.txt", metavar="FILE", help="plain products")
    parser.add_argument("--swiglu", default=HERE / "swiglu_gemm.txt", metavar="FILE", help="gated products")
    options = parser.parse_args()
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")  # one small kernel at a time needs no pool

    library = tilewright.load(options.library) if options.library else on_demand(targets=options.target)
    plain, gated = (
        [entry.problem for entry in read_workload([path]).entries] for path in (options.cost, options.swiglu)
    )
    tasks = {
        "cost": [{"plain": each} | {name: each.replace(**keys) for name, keys in FUSED.items()} for each in plain],
        "swiglu": [{"joined": each, "separate": each.replace(parts=(each.n // 2,) * 2)} for each in gated],
    }

    def planned(problems: Mapping[str, Problem]) -> Plans:
        return {name: library.plan(problem, options.target) for name, problem in problems.items()}

    wanted = [options.only] if options.only else tasks
    with ThreadPoolExecutor() as threads:  # all of our compiling ends before any timing starts
        rows = {task: [planned(tasks[task][0]), *threads.map(planned, tasks[task][1:])] for task in wanted}
    device = library.sites.device(library.sites.target(options.target))
    print(device.name)
    with Stage(device) as stage:
        for task in wanted:
            (report_costs if task == "cost" else report_swiglu)(stage, rows[task])


if __name__ == "__main__":
    main()
