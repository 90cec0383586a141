"""Whole models under `torch.compile`: the backend `tilewright` beside Inductor in its default mode.

On a GPU both sides are timed as a captured graph. A speed is the other side's time over ours, as the median of
interleaved rounds. An error is the distance from the same model in f32, as a share of that result's norm, over several
inputs. `--compile-times` times each side's first call in a new process: with empty caches, and then again.

python benchmarks/compiled_models.py --compile-times              # the models that have a goal
python benchmarks/compiled_models.py bert vit --report
python benchmarks/compiled_models.py mixture-4096 --keep-masks    # our fusions alone, with attention as Inductor has it
python benchmarks/compiled_models.py --preview sm_90a             # what would be fused there; needs no GPU
python benchmarks/compiled_models.py --small --rounds 1           # a dry run
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import NamedTuple

import torch
from model_cases import CASES, SPARE_TOKENS, Case, Decoder, Model, Setting, quantised
from torch import Tensor

import tilewright
import tilewright.torch
import tilewright_codegen
from tilewright.dtypes import ARRAY_NAMES
from tilewright_codegen.torch_backend import backend

#: Inputs over which an error is measured. That of one token varies by a factor of two.
DRAWS, TOKEN_DRAWS = 4, 128
ROUND_SECONDS = 0.05
MOST_ERROR = 1.1  # of Inductor's, and f32's own rounding is no error:
NO_ERROR = 1e-5
LEAST_EAGER_SPEED = 0.98
MOST_ADDED_SECONDS = {"cold": 30, "warm": 3}
CACHE_VARIABLES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "TILEWRIGHT_CACHE", "CUDA_CACHE_PATH")


class Contender(NamedTuple):
    model: Model
    run: Callable[[], object]
    context: Callable[[], AbstractContextManager[object]] = nullcontext


class Bench:
    """`missed` collects the goals that were not met, and `wrong` the models whose error is too large."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.missed, self.wrong = options, [], []
        self.setting = Setting(getattr(torch, ARRAY_NAMES[options.dtype]), options.small)
        self.synchronize = (torch.cuda if options.device == "cuda" else torch.cpu).synchronize
        self.clock = time.process_time if options.cpu_time else time.perf_counter

    def library(self) -> tilewright.Library:
        path = self.options.library
        return tilewright.load(path) if path else tilewright_codegen.on_demand(targets=self.options.preview)

    def models(self, case: Case, library: tilewright.Library | None) -> tuple[Model, Model]:
        """Inductor's and ours."""
        torch.manual_seed(0)
        torch.compiler.reset()
        with torch.device(self.options.device):
            model = case.build(self.setting).to(self.options.device)
            return model, quantised(model, library or self.library()) if case.is_quantised else model

    def compiled(self, model: Model, library: tilewright.Library, **options: object) -> Callable[[Tensor], Tensor]:
        options |= {"library": library, "attention": not self.options.keep_masks}
        return torch.compile(model, backend=backend, options=options)

    def draw(self, model: Model) -> Tensor:
        return model.draw().to(self.options.device)

    def preview(self, case: Case) -> None:
        library, report = self.library(), tilewright.torch.Report()
        model = self.models(case, library)[1]
        self.compiled(model, library, report=report, preview=self.options.preview)(self.draw(model))
        print(report)

    def compare(self, name: str, case: Case) -> None:
        library, report = self.library(), tilewright.torch.Report()
        plain, own = self.models(case, library)
        theirs = torch.compile(plain)
        ours = self.compiled(own, library, report=report)
        inputs = [self.draw(plain) for _ in range(TOKEN_DRAWS if isinstance(plain, Decoder) else DRAWS)]

        wide = plain.in_f32()
        reference = self.results(wide, wide, [x.float() if x.is_floating_point() else x for x in inputs])
        del wide
        sides = (own, ours), (plain, theirs), (plain, plain)
        errors = [float((self.results(*each, inputs) - reference).norm() / reference.norm()) for each in sides]
        print(report if self.options.report else f"  {report!r}")
        print("  error against f32: ours {:.3g}, Inductor {:.3g}, eager {:.3g}".format(*errors))
        if not errors[0] <= max(MOST_ERROR * errors[1], NO_ERROR):
            self.wrong.append(name)

        compiled = [Contender(model, partial(call, inputs[0])) for model, call in sides[:2]]
        speed = self.speed("compiled", *(map(self.captured, compiled) if self.options.device == "cuda" else compiled))
        self.judge(f"{name}: a speed of {speed:.2f}, for {case.goal}", speed >= (case.goal or 0))
        if not case.is_quantised:
            eager = Contender(plain, partial(plain, inputs[0]))
            speed = self.speed("eager", eager._replace(context=partial(tilewright.torch.enable, library)), eager)
            self.judge(f"{name}: an eager speed of {speed:.2f}", speed >= LEAST_EAGER_SPEED)

    @staticmethod
    def results(model: Model, call: Callable[[Tensor], Tensor], inputs: list[Tensor]) -> Tensor:
        found = []
        for x in inputs:
            model.rewind()
            found.append(call(x).float())
        return torch.stack(found)

    def captured(self, contender: Contender) -> Contender:
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        contender.model.rewind()
        self.synchronize()
        with torch.cuda.stream(stream):  # cuBLAS makes its workspace for this stream
            contender.run()
        with torch.cuda.graph(graph, stream=stream):
            contender.run()
        return contender._replace(run=graph.replay)

    def seconds(self, contender: Contender, calls: int) -> float:
        contender.model.rewind()
        with contender.context():
            contender.run()  # fills the caches, and wakes the threads or the GPU
            self.synchronize()
            start = self.clock()
            for _ in range(calls):
                contender.run()
            self.synchronize()
            return (self.clock() - start) / calls

    def speed(self, label: str, ours: Contender, theirs: Contender) -> float:
        calls = min(1 + int(ROUND_SECONDS / max(self.seconds(each, 1) for each in (ours, theirs))), SPARE_TOKENS - 1)
        rounds = [(self.seconds(ours, calls), self.seconds(theirs, calls)) for _ in range(self.options.rounds)]
        speeds = sorted(their / our for our, their in rounds)
        our_ms, their_ms = (1000 * statistics.median(each) for each in zip(*rounds, strict=True))
        speed, spread = (
            statistics.median(speeds),
            f"{speeds[len(speeds) // 4]:.2f} to {speeds[~(len(speeds) // 4)]:.2f}",
        )
        print(f"  {label}: ours {our_ms:.3f} ms, PyTorch {their_ms:.3f} ms, speed {speed:.2f} (quartiles {spread})")
        return speed

    def compile_times(self, name: str) -> None:
        taken: dict[str, list[float]] = {state: [] for state in MOST_ADDED_SECONDS}
        for side in ("tilewright", "inductor"):
            with tempfile.TemporaryDirectory() as folder:
                caches = {variable: f"{folder}/{variable}" for variable in CACHE_VARIABLES}
                for kept in taken.values():
                    kept.append(self.in_new_process(name, side, caches))
        for state, (ours, theirs) in taken.items():
            print(f"  first call, {state}: ours {ours:.1f} s, Inductor {theirs:.1f} s")
            self.judge(f"{name}: {ours - theirs:.1f} s more, {state}", ours - theirs <= MOST_ADDED_SECONDS[state])

    def in_new_process(self, name: str, side: str, variables: Mapping[str, str]) -> float:
        flags = [each for each in sys.argv[1:] if each not in CASES]
        command = [sys.executable, __file__, name, *flags, "--first-call", side]
        return float(subprocess.check_output(command, env=os.environ | variables).split()[-1])

    def first_call(self, case: Case, side: str) -> None:
        """The library is opened inside the time, unless quantised layers have needed it before."""
        plain, own = self.models(case, None)
        x, start = self.draw(plain), self.seconds_so_far()
        if side == "inductor":
            torch.compile(plain)(x)
        else:
            self.compiled(own, self.library())(x)
        self.synchronize()
        print(self.seconds_so_far() - start)

    def seconds_so_far(self) -> float:
        return sum(os.times()[:4]) if self.options.cpu_time else time.perf_counter()

    def judge(self, text: str, is_met: bool) -> None:
        if not is_met:
            self.missed.append(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", help=f"of {', '.join(CASES)}; by default those that have a goal")
    parser.add_argument("--library", help="a built library; by default kernels are compiled as they are needed")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--dtype", choices=("bf16", "f16", "f32"), default="bf16")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--small", action="store_true", help="shrinks the models")
    parser.add_argument("--report", action="store_true", help="prints each fusion, and why the rest was left")
    parser.add_argument("--preview", metavar="TARGET", help="prints only that, for this target, and runs nothing")
    parser.add_argument("--keep-masks", action="store_true", help="turns the backend's rewriting of attention off")
    parser.add_argument("--compile-times", action="store_true")
    parser.add_argument("--cpu-time", action="store_true", help="for one thread on a busy machine")
    parser.add_argument("--first-call", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.models) - set(CASES):
        parser.error(f"there is no model {min(unknown)}; the models are {', '.join(CASES)}")
    options.device = "meta" if options.preview else options.device
    bench = Bench(options)
    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = False  # for the reference
    for name in options.models or [name for name, case in CASES.items() if case.goal]:
        print(name, flush=True)
        if options.first_call:
            bench.first_call(CASES[name], options.first_call)
        elif options.preview:
            bench.preview(CASES[name])
        else:
            bench.compare(name, CASES[name])
            if options.compile_times:
                bench.compile_times(name)
    if options.device == "cuda" and not options.small:
        print(*(f"missed: {each}" for each in bench.missed), sep="\n")
    raise SystemExit(f"the error is too large in {', '.join(bench.wrong)}" if bench.wrong else 0)


if __name__ == "__main__":
    main()
