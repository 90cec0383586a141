"""A workload on the CPU beside PyTorch in the same types, or beside NumPy.

`tilewright bench` times narrow GEMMs beside NumPy's f32. Here both sides get the same memory and thread count, and take
turns. Kernels are compiled on demand, and each result is checked.

python benchmarks/cpu_peers.py benchmarks/cliffs_cpu.txt --threads 1 --cpu-time
python benchmarks/cpu_peers.py benchmarks/migraphx_gemm.txt --dtype f64 --peer numpy
ONEDNN_MAX_CPU_ISA=AVX2 ATEN_CPU_CAPABILITY=avx2 MKL_ENABLE_INSTRUCTIONS=AVX2 python benchmarks/cpu_peers.py \\
    benchmarks/cliffs_cpu.txt --target cpu-avx2
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from tilewright import parse_problem
from tilewright_codegen import on_demand
from tilewright_codegen.measure.timing.peers import peer_for
from tilewright_codegen.measure.verification.stage import Stage

BATCH_SECONDS = 0.01
PAUSE_SECONDS = 0.03  # for the other side's idle threads to stop spinning


def median_seconds(calls: Sequence[Callable[[], object]], rounds: int, clock: Callable[[], float]) -> list[float]:
    def batch(call: Callable[[], object], count: int) -> float:
        time.sleep(PAUSE_SECONDS)
        call()
        start = clock()
        for _ in range(count):
            call()
        return (clock() - start) / count

    counts = [max(1, int(BATCH_SECONDS / batch(call, 1))) for call in calls]
    times = [list(map(batch, calls, counts)) for _ in range(rounds)]
    return [statistics.median(side) for side in zip(*times, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workload", type=Path)
    parser.add_argument("--peer", choices=("torch", "numpy"), default="torch")
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--dtype", help="in place of each line's")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument(
        "--cpu-time", action="store_true", help="of the calling thread: for one thread on a busy machine"
    )
    options = parser.parse_args()
    os.environ["TILEWRIGHT_NUM_THREADS"] = str(options.threads)
    clock = time.thread_time if options.cpu_time else time.perf_counter

    library, ratios = on_demand(targets=options.target), []
    for line in filter(None, (line.partition("#")[0].strip() for line in options.workload.read_text().splitlines())):
        problem = parse_problem(line)
        problem = problem.replace(dtype=options.dtype, out_dtype=options.dtype) if options.dtype else problem
        plan = library.plan(problem, target=options.target)
        staged = Stage(plan.device).place(problem, 1)
        if not (verdict := staged.check(plan)).correct:
            raise SystemExit(f"{problem}: {verdict.fault}")
        peer = peer_for(staged, plan.device, prefers_numpy=options.peer == "numpy")
        ours, theirs = median_seconds(
            [partial(staged.launch, plan, 0, 0), partial(peer.call, 0, 0)], options.rounds, clock
        )
        ratios.append(theirs / ours)
        print(
            f"{ratios[-1]:6.2f}  {ours * 1e6:9.1f} us  {peer.name} {theirs * 1e6:9.1f} us  {problem}  {plan.instance}"
        )
    print(f"mean {statistics.geometric_mean(ratios):.2f}, worst {min(ratios):.2f}")


if __name__ == "__main__":
    main()
