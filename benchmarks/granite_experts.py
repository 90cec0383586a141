"""A real mixture of experts on the CPU in bf16, with its experts on the library and on each of transformers' own paths.

It reports how far each one's logits are from those of the model in f32, and then times generation in turns. All but
the experts stays with PyTorch. The model is downloaded if need be. To try AVX2 on a later CPU:

ATEN_CPU_CAPABILITY=avx2 ONEDNN_MAX_CPU_ISA=AVX2 MKL_ENABLE_INSTRUCTIONS=AVX2 python benchmarks/granite_experts.py \\
    --target cpu-avx2
"""

import argparse
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import tilewright.torch
from tilewright_codegen import on_demand

IMPLEMENTATIONS = ("eager", "grouped_mm", "tilewright")
PROMPT = (
    "A mixture of experts sends each token to a few of its many feed-forward networks, so a large model does the work "
    "of a small one. The router's choices change at every step, which makes the matrix products small and uneven. "
    "Explain how a processor can still run them quickly, and what limits its speed when it writes one token at a time."
)


def report_errors(model: Any, tokens: torch.Tensor, exact: torch.Tensor) -> None:
    print(f"logits of {tokens.shape[1]} tokens, beside f32: root mean square and median error, same first choice")
    for name in IMPLEMENTATIONS:
        model.set_experts_implementation(name)
        logits = model(tokens).logits.float()
        errors, agreeing = (logits - exact).abs(), int((logits.argmax(-1) == exact.argmax(-1)).sum())
        print(f"{name:>12} {errors.square().mean().sqrt():8.4f} {errors.median():8.4f} {agreeing:5}", flush=True)


def report_speeds(model: Any, prompt: torch.Tensor, new_tokens: int, rounds: int, clock: Callable[[], float]) -> None:
    seconds: dict[tuple[str, int], list[float]] = defaultdict(list)
    for _ in range(rounds):
        for name in IMPLEMENTATIONS:
            model.set_experts_implementation(name)
            tokens, cache = prompt, None
            for step in range(new_tokens + 1):
                start = clock()
                result = model(tokens, past_key_values=cache, logits_to_keep=1)
                seconds[name, min(step, 1)].append(clock() - start)
                tokens, cache = result.logits.argmax(-1), result.past_key_values
    print(f"medians: ms for the prompt of {prompt.shape[1]} tokens, and for each further token")
    for name in IMPLEMENTATIONS:
        print(f"{name:>12}", *(f"{1e3 * statistics.median(seconds[name, step]):8.1f}" for step in (0, 1)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="ibm-granite/granite-3.1-1b-a400m-instruct")
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--new-tokens", type=int, default=12)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cpu-time", action="store_true", help="for one thread on a machine that others use too")
    options = parser.parse_args()

    library = on_demand(targets=options.target)
    tilewright.torch.set_library(library)
    tokens = AutoTokenizer.from_pretrained(options.model)(PROMPT, return_tensors="pt").input_ids
    capability, threads = torch.backends.cpu.get_cpu_capability(), torch.get_num_threads()
    print(f"{library.targets[0]}, PyTorch with {capability}, {threads} threads")
    clock = time.process_time if options.cpu_time else time.perf_counter
    with torch.inference_mode():
        exact = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)(tokens).logits
        model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.bfloat16)
        report_errors(model, tokens, exact)
        report_speeds(model, tokens, options.new_tokens, options.rounds, clock)


if __name__ == "__main__":
    main()
