"""The host's time for one call on small arrays: through a plan, through `lib.gemm`, and in torch.mm or numpy.matmul.

It also times PyTorch's own functions, alone and under `enable`. Without --library, kernels are compiled on demand.
"""

import argparse
import statistics
import time
import timeit
from contextlib import nullcontext

import numpy as np

import tilewright
import tilewright_codegen

CALLS, ROUNDS = 200, 31  # few enough calls that a GPU's queue never fills


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--library")
    parser.add_argument("--target")
    options = parser.parse_args()
    library = (
        tilewright.load(options.library) if options.library else tilewright_codegen.on_demand(targets=options.target)
    )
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
    compare_enabled(library, "cpu" if on_cpu else "cuda", m, n, k)


def compare_enabled(library: tilewright.Library, device: str, m: int, n: int, k: int) -> None:
    import torch
    from torch.nn import functional

    from tilewright.torch import enable

    def tensor(*shape: int) -> torch.Tensor:
        return torch.randn(shape, device=device, dtype=torch.float32 if device == "cpu" else torch.float16)

    a, b, out, weight, bias = tensor(m, k), tensor(k, n), tensor(m, n), tensor(n, k), tensor(n)
    stack_a, stack_b, heads, waves = tensor(2, m, k), tensor(2, k, n), tensor(1, 2, m, k), tensor(m, m).cfloat()
    x, filters = (each.to(memory_format=torch.channels_last) for each in (tensor(1, k, 4, 4), tensor(n, k, 3, 3)))
    calls = {
        "mm": lambda: torch.mm(a, b),
        "mm with out=": lambda: torch.mm(a, b, out=out),
        "linear with a bias": lambda: functional.linear(a, weight, bias),
        "bmm": lambda: torch.bmm(stack_a, stack_b),
        "conv2d": lambda: functional.conv2d(x, filters),
        "complex mm": lambda: torch.mm(waves, waves),
        "fused attention": lambda: functional.scaled_dot_product_attention(heads, heads, heads),
    }
    wait = torch.cpu.synchronize if device == "cpu" else torch.cuda.synchronize
    samples: dict[str, tuple[list[float], list[float]]] = {label: ([], []) for label in calls}
    is_left = {}
    for _ in range(ROUNDS):
        for side, route in enumerate((nullcontext, enable)):
            with route(library) as routing:
                for label, call in calls.items():
                    left = routing.left.total() if side else 0
                    timeit.timeit(call, number=CALLS // 10)
                    wait()
                    samples[label][side].append(timeit.timeit(call, number=CALLS) / CALLS * 1e6)
                    is_left[label] = side and routing.left.total() > left
    for label, sides in samples.items():
        alone, enabled = map(statistics.median, sides)
        note = ", left to PyTorch" if is_left[label] else ""
        print(f"{label:18} alone {alone:5.2f}  under enable {enabled:5.2f} ({enabled - alone:+.2f}){note}")


if __name__ == "__main__":
    main()
