"""The host's time for one call on small arrays: through a plan, through `lib.gemm`, and in torch.mm or numpy.matmul.

On a GPU it also times PyTorch's own functions, alone and under `enable`.
"""

import argparse
import statistics
import time
import timeit
from contextlib import nullcontext

import numpy as np

import tilewright

CALLS, ROUNDS = 200, 31  # few enough calls that a GPU's queue never fills


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--library")
    parser.add_argument("--target")
    options = parser.parse_args()
    library = tilewright.load(options.library)
    on_cpu = library.sites.target(options.target).startswith("cpu")
    m, n, k = (8, 8, 8) if on_cpu else (32, 64, 64)
    plan = library.plan(f"gemm m={m} n={n} k={k} dtype={'f32' if on_cpu else 'f16'}", options.target)
    shapes = (m, k), (k, n), (m, n)
    if on_cpu:
        a, b, out = (np.random.default_rng(0).standard_normal(shape, np.float32) for shape in shapes)
        peer, name = np.matmul, "numpy.matmul"
    else:
        import torch

        a, b, out = (torch.randn(shape, dtype=torch.float16, device="cuda") for shape in shapes)
        peer, name = torch.mm, "torch.mm"

    print(f"`{plan.problem}` on {plan.device.name}, microseconds of the host's time")
    for title, keywords in (("with out=", {"out": out}), ("allocating", {})):
        calls = {name: peer, "plan": plan, "lib.gemm": library.gemm}
        samples: dict[str, list[float]] = {label: [] for label in calls}
        for _ in range(ROUNDS):
            for label, call in calls.items():
                plan.device.synchronize(0)
                start = time.perf_counter()
                for _ in range(CALLS):
                    call(a, b, **keywords)
                samples[label].append((time.perf_counter() - start) / CALLS * 1e6)
        times = {label: statistics.median(values) for label, values in samples.items()}
        print(f"{title:11}", *(f"{label} {us:.2f} ({us / times[name]:.2f}x)" for label, us in times.items()), sep="  ")
    if not on_cpu:
        compare_enabled(library, a, b, out)


def compare_enabled(library: tilewright.Library, a: object, b: object, out: object) -> None:
    import torch

    from tilewright.torch import enable

    bias = out[0].clone()
    calls = {
        "torch.mm": lambda: torch.mm(a, b),
        "torch.mm with out=": lambda: torch.mm(a, b, out=out),
        "linear with a bias": lambda: torch.nn.functional.linear(a, b, bias),
    }
    for label, call in calls.items():
        samples: tuple[list[float], list[float]] = [], []
        for _ in range(ROUNDS):
            for route, kept in zip((nullcontext, enable), samples, strict=True):
                with route(library):
                    torch.cuda.synchronize()
                    kept.append(timeit.timeit(call, number=CALLS) / CALLS * 1e6)
        alone, enabled = map(statistics.median, samples)
        print(f"{label}: alone {alone:.2f}, under enable {enabled:.2f} ({enabled - alone:+.2f})")


if __name__ == "__main__":
    main()
