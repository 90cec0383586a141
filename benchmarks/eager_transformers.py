"""Eager time of transformers that are bound by the host: on PyTorch alone, under `enable` and under `accelerate`.

The models have their published sizes and random weights, in bf16 on a GPU. The contenders take turns, and each round
starts from a PyTorch with nothing of ours in it. "Host" is the share of PyTorch's time that passed before its last
call returned: near 100%, the device was waiting for Python.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

import torch
import transformers

import tilewright
import tilewright.torch
import tilewright_codegen

MODELS = {
    "Qwen3-0.6B": transformers.Qwen3Config(
        hidden_size=1024,
        intermediate_size=3072,
        num_hidden_layers=28,
        num_attention_heads=16,
        num_key_value_heads=8,
        head_dim=128,
        tie_word_embeddings=True,
    ),
    "GPT-2": transformers.GPT2Config(),
}
PROMPT_TOKENS, NEW_TOKENS = 128, 8


def tasks(model: torch.nn.Module) -> dict[str, Callable[[], object]]:
    tokens = torch.randint(model.config.vocab_size, (1, PROMPT_TOKENS), device=model.device)
    options = {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS, "do_sample": False, "pad_token_id": 0}

    def train() -> None:
        model.zero_grad()
        model(tokens, labels=tokens).loss.backward()

    return {
        "forward": torch.no_grad()(lambda: model(tokens).logits),
        "generate": lambda: model.generate(tokens, attention_mask=torch.ones_like(tokens), **options),
        "forward and backward": train,
    }


@contextmanager
def accelerated(model: torch.nn.Module, library: tilewright.Library) -> Iterator[None]:
    routing = tilewright.torch.accelerate(model, library)
    with torch.no_grad():  # its first product puts the kernels in the dispatcher, which is not timed
        model.lm_head(model.lm_head.weight[:1])
    yield
    routing.remove()


def compare(model: torch.nn.Module, library: tilewright.Library, rounds: int) -> bool:
    synchronize = getattr(torch, model.device.type).synchronize
    contenders = {
        "PyTorch": nullcontext,
        "enable": lambda: tilewright.torch.enable(library),
        "accelerate": lambda: accelerated(model, library),
    }
    runs = tasks(model)
    expected = runs["forward"]().float()
    with tilewright.torch.enable(library) as routing:
        difference = ((runs["forward"]() - expected).norm() / expected.norm()).item()
    print(f"  {routing}; the logits differ by {difference:.2%}")
    for task, run in runs.items():
        times: dict[str, list[float]] = {name: [] for name in contenders}
        host_shares = []
        for _ in range(1 + rounds):
            for name, route in contenders.items():
                with route():
                    synchronize()
                    start = time.perf_counter()
                    run()
                    returned = time.perf_counter()
                    synchronize()
                    times[name].append(time.perf_counter() - start)
                if name == "PyTorch":
                    host_shares.append((returned - start) / times[name][-1])
        theirs, *ours = (statistics.median(kept[1:]) for kept in times.values())  # the first round loads kernels
        speeds = ", ".join(f"{name} {theirs / each:.2f}" for name, each in zip(list(times)[1:], ours, strict=True))
        print(f"  {task}: PyTorch {1000 * theirs:.1f} ms, host {statistics.median(host_shares):.0%}; speed of {speeds}")
    return difference < 0.05


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--library", help="a built library; by default kernels are compiled as they are needed")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    library = tilewright.load(options.library) if options.library else tilewright_codegen.on_demand()
    torch.manual_seed(0)
    matches = []
    for name, config in MODELS.items():
        print(name)
        with torch.device(options.device):
            dtype = torch.bfloat16 if options.device == "cuda" else torch.float32
            model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval()
        matches.append(compare(model, library, options.rounds))
    raise SystemExit(not all(matches))


if __name__ == "__main__":
    main()
