"""`grouped_gemm` beside `torch._grouped_mm`, and `experts` beside transformers' layer, on four models' shapes in bf16.

Both sides get the same tensors, which lie as transformers holds them. A ratio is the peer's time over ours. With `even`
routing all experts are as likely; with `skewed`, an expert's chance falls with its rank, as 1 / rank.

python benchmarks/experts.py --target sm_90a
"""

import argparse
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
import transformers
from torch import Tensor
from transformers.models.gpt_oss.modeling_gpt_oss import GptOssExperts
from transformers.models.qwen3_moe.modeling_qwen3_moe import Qwen3MoeExperts

import tilewright
from tilewright import ExpertsProblem, GroupedGemmProblem, Library, Problem
from tilewright.ops.experts.problem import GPT_OSS_GATE
from tilewright_codegen import on_demand
from tilewright_codegen.measure import timing
from tilewright_codegen.measure.timing.peers import graph_stopwatch
from tilewright_codegen.targets import find_target

TOKENS = (8, 128, 4096)
ROUTINGS = ("even", "skewed")
PEERS = {"grouped_gemm": "torch._grouped_mm", "experts": "transformers' layer"}
SETS = 2  # of tokens and their choices. Each reads several times what an H100's L2 holds
TOLERANCE = 0.02  # of the result's norm; the peer rounds to bf16 after every step
GPT_OSS_NUMBERS = {"limit": 7.0, "alpha": 1.702}


class Model(NamedTuple):
    name: str
    experts: int
    top: int
    hidden: int
    intermediate: int
    #: It has biases, its own gate in pairs, and row-major weights. The others differ only in their sizes.
    is_gpt_oss: bool = False


MODELS = (
    Model("mixtral", 8, 2, 4096, 14336),
    Model("qwen3", 128, 8, 2048, 768),
    Model("deepseek/8", 32, 8, 7168, 2048),
    Model("gpt-oss", 32, 4, 2880, 2880, is_gpt_oss=True),
)


@dataclass(frozen=True)
class Case:
    """Both calls take the index of a set of inputs, and ours also an instance or None."""

    problem: Problem
    ours: Callable[[int, Any], Tensor]
    peer: Callable[[int], Tensor]
    weight_bytes: float


def problems_of(model: Model, tokens: int) -> dict[str, Problem]:
    sizes = {"gate_up": (2 * model.intermediate, model.hidden), "down": (model.hidden, model.intermediate)}
    product = partial(GroupedGemmProblem, m=tokens * model.top, groups=model.experts, dtype="bf16")
    found: dict[str, Problem] = {
        name: product(n=n, k=k, layout="rrr" if model.is_gpt_oss else "rcr") for name, (n, k) in sizes.items()
    }
    layer = ExpertsProblem(
        tokens=tokens, experts=model.experts, top=model.top, hidden=model.hidden, intermediate=model.intermediate,
        dtype="bf16", ids_dtype="i64", weights_dtype="bf16",
    )  # fmt: skip
    if model.is_gpt_oss:
        numbers = {name: f"scalar:{value}" for name, value in GPT_OSS_NUMBERS.items()}
        layer = layer.replace(layout="rr", bias=1, down_bias=1, epilogue=GPT_OSS_GATE, gating="pairs", operands=numbers)
    return found | {"layer": layer}


def layer_of(model: Model, device: str) -> Any:
    if model.is_gpt_oss:
        kind, config = GptOssExperts, transformers.GptOssConfig(num_local_experts=model.experts)
    else:
        sizes = {"num_experts": model.experts, "moe_intermediate_size": model.intermediate}
        kind, config = Qwen3MoeExperts, transformers.Qwen3MoeConfig(**sizes)
    config.hidden_size, config.intermediate_size = model.hidden, model.intermediate
    config._experts_implementation = "grouped_mm"
    with torch.device("meta"):
        layer = kind(config).to(torch.bfloat16)
    for parameter in layer.to_empty(device=device).requires_grad_(False).parameters():
        parameter.normal_(std=model.hidden**-0.5)
    return layer


def cases_of(library: Library, model: Model, layer: Any, tokens: int, routing: str) -> Iterator[tuple[str, Case]]:
    device, problems = layer.down_proj.device, problems_of(model, tokens)
    normal = partial(torch.randn, device=device, dtype=torch.bfloat16)
    ranks = torch.randperm(model.experts, device=device) + 1.0
    chances = (1 / ranks if routing == "skewed" else torch.ones_like(ranks)).repeat(tokens, 1)
    ids = [torch.multinomial(chances, model.top) for _ in range(SETS)]
    counts = [torch.bincount(each.flatten(), minlength=model.experts) for each in ids]
    offsets = [each.cumsum(0, dtype=torch.int32) for each in counts]
    share = statistics.mean(int(each.count_nonzero()) for each in counts) / model.experts
    stacks = {"gate_up": layer.gate_up_proj, "down": layer.down_proj}
    stacks = {name: each if model.is_gpt_oss else each.mT for name, each in stacks.items()}

    def product(name: str) -> Case:
        b = stacks[name]
        a = [normal(tokens * model.top, b.shape[1]) for _ in range(SETS)]
        return Case(
            problems[name],
            lambda at, instance: library.grouped_gemm(a[at], b, offsets[at], instance=instance),
            lambda at: torch._grouped_mm(a[at], b, offsets[at]),
            share * b.nbytes,
        )

    yield from ((name, product(name)) for name in stacks)
    inputs = [(normal(tokens, model.hidden), each, normal(tokens, model.top).softmax(1)) for each in ids]
    options = {}
    if model.is_gpt_oss:
        options = {"bias": layer.gate_up_proj_bias, "down_bias": layer.down_proj_bias, "gating": "pairs"}
        options |= {"epilogue": GPT_OSS_GATE, "operands": GPT_OSS_NUMBERS}
    yield (
        "layer",
        Case(
            problems["layer"],
            lambda at, instance: library.experts(*inputs[at], *stacks.values(), **options, instance=instance),
            lambda at: layer(*inputs[at]),
            share * sum(each.nbytes for each in stacks.values()),
        ),
    )


def times_us(library: Library, target: str, case: Case, instances: Sequence[Any]) -> Mapping[Any, float]:
    """The peer's, and ours with each instance, after a check of that against the peer."""
    wanted = case.peer(0).float()
    for instance in instances:
        error = float((case.ours(0, instance).float() - wanted).norm() / wanted.norm())
        if not error < TOLERANCE:
            raise SystemExit(f"`{case.problem}` with {instance or 'the chosen instance'} is off by {error:.3g}")
    contenders: dict[Any, Any] = {"peer": lambda at, _stream: case.peer(at)}
    contenders |= {each: lambda at, _stream, each=each: case.ours(at, each) for each in instances}
    device = library.sites.device(target)
    stand_in: Any = SimpleNamespace(device=device, sets=range(SETS))
    stopwatch = partial(graph_stopwatch, torch) if wanted.is_cuda else device.stopwatch
    estimate_us = library.choose(case.problem, target).solution.estimate_us
    return timing.median_times_us(contenders, stand_in, estimate_us, 7, stopwatch)


def floor_us(case: Case, target: str) -> float:
    """The larger of the operations at the peak rate, and the chosen experts and the other arrays at the bandwidth."""
    machine, operands = find_target(target), case.problem.operands
    others = sum(operands[name].span()[1] for name in ("a", "x", "out") if name in operands)
    return 1e6 * max(case.problem.flops / machine.peak["bf16"], (case.weight_bytes + others) / machine.bandwidth)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--target", default="sm_90a")
    parser.add_argument("--library", help="a built library; by default, kernels are compiled on demand")
    parser.add_argument("--only", choices=list(PEERS))
    parser.add_argument("--models", nargs="+", choices=[each.name for each in MODELS])
    parser.add_argument("--tokens", nargs="+", type=int, default=TOKENS)
    parser.add_argument("--routings", nargs="+", choices=ROUTINGS, default=ROUTINGS)
    parser.add_argument("--candidates", type=int, default=0, metavar="N", help="also time the next N of the model")
    parser.add_argument("--shrink", type=int, default=1, metavar="N", help="divide the widths, for a small device")
    options = parser.parse_args()

    library = tilewright.load(options.library) if options.library else on_demand(targets=options.target)
    target = library.sites.target(options.target)
    models = [
        each._replace(
            hidden=each.hidden // options.shrink // 8 * 8, intermediate=each.intermediate // options.shrink // 8 * 8
        )
        for each in MODELS
        if not options.models or each.name in options.models
    ]
    wanted = [each for model in models for count in options.tokens for each in problems_of(model, count).values()]
    others = {
        problem: library.candidates(problem, target)[1 : 1 + options.candidates]
        for problem in wanted
        if options.only in (None, problem.op)
    }
    loads = [partial(library.plan, each, target, instance=other) for each in others for other in (None, *others[each])]
    loads[0]()
    with ThreadPoolExecutor() as threads:  # all of our compiling ends before any timing starts
        list(threads.map(lambda load: load(), loads))

    print(f"{library.sites.device(target).name}, PyTorch {torch.__version__}, transformers {transformers.__version__}")
    print(f"{'':35} {'ours us':>9} {'peer us':>9} {'ratio':>6} {'/floor':>6} {'TFLOP/s':>7}  instance")
    ratios: dict[tuple[str, str], list[float]] = defaultdict(list)
    torch.manual_seed(0)
    for model in models:
        layer = layer_of(model, "cuda" if find_target(target).is_gpu else "cpu")
        for routing, count in ((routing, count) for routing in options.routings for count in options.tokens):
            for part, case in cases_of(library, model, layer, count, routing):
                if case.problem not in others:
                    continue
                times = times_us(library, target, case, [None, *others[case.problem]])
                ratios[case.problem.op, routing].append(times["peer"] / times[None])
                for instance in (None, *others[case.problem]):
                    label = "" if instance else f"{model.name:10} {part:8} {count:5} {routing}"
                    ours, name = times[instance], instance or library.select(case.problem, target)
                    print(
                        f"{label:35} {ours:9.1f} {times['peer']:9.1f} {times['peer'] / ours:6.3f} "
                        f"{ours / floor_us(case, target):6.2f} {case.problem.flops / ours / 1e6:7.1f}  {name}",
                        flush=True,
                    )
    for (op, routing), found in sorted(ratios.items()):
        mean = statistics.geometric_mean(found)
        print(f"{PEERS[op]} over {op}, {routing}: geometric mean {mean:.3f}, worst {min(found):.3f}, of {len(found)}")


if __name__ == "__main__":
    main()
