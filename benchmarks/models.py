"""End-to-end time of ResNet-50 and DistilGPT2, with random weights, under `enable` beside PyTorch alone.

On a GPU both run in f16, once eagerly and once as a captured graph, which leaves out the host's time. Each result is
first compared with the same model in f32 on PyTorch.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import torch
import transformers

import tilewright
import tilewright.torch
import tilewright_codegen

ROUNDS = 15

#: What a run happens inside, and the run.
Contender = tuple[Callable[[], AbstractContextManager[object]], Callable[[], object]]


def resnet_50(batch: int) -> tuple[torch.nn.Module, torch.Tensor]:
    model = transformers.ResNetForImageClassification(transformers.ResNetConfig(num_labels=1000))
    images = torch.randn(batch, 3, 224, 224)
    with torch.no_grad():  # random weights need running statistics of their own, or the activations outgrow f16
        for module in model.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.momentum = 1.0
        model.train()(images[:2])
    return model.to(memory_format=torch.channels_last), images.to(memory_format=torch.channels_last)


def distilgpt2(batch: int) -> tuple[torch.nn.Module, torch.Tensor]:
    config = transformers.GPT2Config(n_layer=6, use_cache=False)
    return transformers.GPT2LMHeadModel(config), torch.randint(config.vocab_size, (batch, 128))


def captured(contender: Contender) -> Contender:
    route, run = contender
    graph = torch.cuda.CUDAGraph()
    with route(), torch.cuda.graph(graph):
        run()
    return nullcontext, graph.replay


def median_milliseconds(runs: list[Contender], device: str) -> list[float]:
    """The contenders take turns, so that a change of clock rate reaches all alike."""
    times: list[list[float]] = [[] for _ in runs]
    for _ in range(ROUNDS):
        for (route, run), kept in zip(runs, times, strict=True):
            with route():
                start = time.perf_counter()
                run()
                getattr(torch, device).synchronize()
                kept.append(1000 * (time.perf_counter() - start))
    return [statistics.median(kept) for kept in times]


def compare(name: str, model: torch.nn.Module, inputs: torch.Tensor, library: tilewright.Library, device: str) -> bool:
    model, inputs = model.eval().to(device), inputs.to(device)
    torch.backends.cudnn.benchmark = False  # the reference is not timed
    reference = model(inputs).logits
    torch.backends.cudnn.benchmark = True
    if device == "cuda":
        model, inputs = model.half(), inputs.half() if inputs.is_floating_point() else inputs
    their_error = (model(inputs).logits - reference).abs().max().item()
    with tilewright.torch.enable(library) as routing:
        our_error = (model(inputs).logits - reference).abs().max().item()
    matches = our_error <= 2 * their_error + 1e-3
    print(f"{name}, input {tuple(inputs.shape)}: {routing}")
    print(
        f"  largest error against f32, in logits up to {reference.abs().max():.3g}: "
        f"ours {our_error:.3g}, PyTorch {their_error:.3g}{'' if matches else '; WRONG'}"
    )
    routes = lambda: tilewright.torch.enable(library), nullcontext
    modes = {"eager": [(route, lambda: model(inputs)) for route in routes]}
    if device == "cuda":
        modes["graph"] = [captured(run) for run in modes["eager"]]
    for mode, runs in modes.items():
        our_time, their_time = median_milliseconds(runs, device)
        print(f"  {mode}: ours {our_time:.2f} ms, PyTorch {their_time:.2f} ms, ratio {their_time / our_time:.2f}")
    return matches


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--library", help="a built library; by default kernels are compiled as they are needed")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--batch", type=int, help="default: 64 on a GPU, 1 on the CPU")
    options = parser.parse_args()
    library = tilewright.load(options.library) if options.library else tilewright_codegen.on_demand()
    batch = options.batch or (64 if options.device == "cuda" else 1)
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
    with torch.no_grad():
        matches = [compare(build.__name__, *build(batch), library, options.device) for build in (resnet_50, distilgpt2)]
    raise SystemExit(not all(matches))


if __name__ == "__main__":
    main()
