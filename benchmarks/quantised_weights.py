"""What 4-bit weights gain: over our own bf16 product, over `torch.mm` in bf16, and over PyTorch's int4 kernel.

Every side gets the same random GPTQ weight in groups of 128, and is checked against its dequantised product.
On the CPU the sides take turns, and the spread of each ratio over the rounds says how noisy the machine was.

python benchmarks/quantised_weights.py                     # the CPU
python benchmarks/quantised_weights.py --device cuda --rows 1 4 16 64 256 2048
"""

import argparse
import statistics
import time
from collections.abc import Callable, Mapping
from functools import partial

import torch

import tilewright
from tilewright_codegen import on_demand

LAYERS = ("6144x4096", "28672x4096", "4096x14336")
GROUP = 128
GPU_BYTES = 1 << 27  # copies of a weight take turns until they fill this much, so that none stays in the cache

Call = Callable[[int], torch.Tensor]


class Layer:
    """One weight, as each side stores it."""

    def __init__(self, library: tilewright.Library, n: int, k: int, device: str) -> None:
        codes, zeros = torch.randint(0, 16, (k, n), dtype=torch.int32), torch.randint(6, 10, (k // GROUP, n))
        scales = (2.0 ** torch.randint(-9, -6, zeros.shape)).bfloat16()
        weight = library.import_weight("gptq_v2", qweight=packed(codes.T).T, qzeros=packed(zeros.int()), scales=scales)
        self.library, self.copies = library, 1 if device == "cpu" else -(-GPU_BYTES // weight.nbytes)
        dense = weight.dequantize("bf16").T.contiguous()
        if device == "cpu":
            int4, self.int4_mm = (
                torch._convert_weight_to_int4pack_for_cpu(codes.T.contiguous(), 1),
                torch._weight_int4pack_mm_for_cpu,
            )
        else:
            pairs = (codes.T[:, ::2] << 4 | codes.T[:, 1::2]).to(device, torch.uint8).contiguous()
            int4, self.int4_mm = torch._convert_weight_to_int4pack(pairs, 8), torch._weight_int4pack_mm
        offsets = torch.stack([scales, (8 - zeros) * scales], -1)
        self.ours = [weight.to(device) for _ in range(self.copies)]
        self.dense = [dense.to(device).T for _ in range(self.copies)]
        self.int4 = [(int4.clone(), GROUP, offsets.to(device)) for _ in range(self.copies)]

    def calls(self, x: torch.Tensor) -> dict[str, Call]:
        return {
            "ours": lambda copy: self.library.gemm(x, self.ours[copy]),
            "our bf16": lambda copy: self.library.gemm(x, self.dense[copy]),
            "torch.mm": lambda copy: torch.mm(x, self.dense[copy]),
            "torch int4": lambda copy: self.int4_mm(x, *self.int4[copy]),
        }


def packed(codes: torch.Tensor) -> torch.Tensor:
    return (codes.unflatten(1, (-1, 8)) << torch.arange(0, 32, 4, dtype=torch.int32)).sum(-1, dtype=torch.int32)


def on_cpu(clock: Callable[[], float], call: Call, _copies: int) -> Callable[[], float]:
    def microseconds() -> float:
        time.sleep(0.02)  # the other side's threads spin for a while
        call(0)
        start = clock()
        call(0)
        return 1e6 * (clock() - start)

    return microseconds


def on_gpu(call: Call, copies: int) -> Callable[[], float]:
    """Replays of a graph, with one tiny foreign kernel after each call."""
    graph, tiny = torch.cuda.CUDAGraph(), torch.zeros(1, device="cuda")
    with torch.cuda.graph(graph):
        for copy in range(copies):
            call(copy)
            tiny += 1
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))

    def microseconds(_kept: torch.Tensor = tiny) -> float:
        graph.replay()
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return 1e3 * start.elapsed_time(end) / copies

    return microseconds


def check(calls: Mapping[str, Call], expected: torch.Tensor) -> None:
    for name, call in calls.items():
        if not (error := (call(0).float() - expected).norm() / expected.norm()) < 0.01:
            raise SystemExit(f"{name} is wrong, by {error:.3g} of the result's norm")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--library", help="a built library; by default, kernels are compiled on demand")
    parser.add_argument("--layers", nargs="+", default=LAYERS, metavar="NxK")
    parser.add_argument("--rows", nargs="+", type=int, default=[1, 16])
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--cpu-time", action="store_true", help="on a busy machine, with OMP_NUM_THREADS=1")
    arguments = parser.parse_args()
    library = tilewright.load(arguments.library) if arguments.library else on_demand()
    clock = time.process_time if arguments.cpu_time else time.perf_counter
    stopwatch = partial(on_cpu, clock) if arguments.device == "cpu" else on_gpu
    torch.manual_seed(0)
    ratios: dict[tuple[int, str], list[float]] = {}
    print("Each ratio is the other side's time over ours: the median of the rounds, and their quartiles.")
    for shape in arguments.layers:
        n, k = map(int, shape.split("x"))
        layer = Layer(library, n, k, arguments.device)
        for m in arguments.rows:
            x = torch.randn(m, k, device=arguments.device).bfloat16()
            calls = layer.calls(x)
            check(calls, x.float() @ layer.dense[0].float())
            watches = {name: stopwatch(call, layer.copies) for name, call in calls.items()}
            rounds = [{name: watch() for name, watch in watches.items()} for _ in range(arguments.rounds)]
            line = f"{shape:>11} m={m:<5} ours {statistics.median(each['ours'] for each in rounds):9.1f} us"
            for name in [*calls][1:]:
                low, middle, high = statistics.quantiles([each[name] / each["ours"] for each in rounds])
                ratios.setdefault((m, name), []).append(middle)
                line += f"   {name} {middle:.2f} ({low:.2f} to {high:.2f})"
            print(line, flush=True)
    for (m, name), values in ratios.items():
        print(f"m={m:<5} over {name}: geometric mean {statistics.geometric_mean(values):.2f}")


if __name__ == "__main__":
    main()
