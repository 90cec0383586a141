"""Random untuned GEMMs: as a workload for `tilewright bench`, or the model's choice against the best of a sweep.

Each size is log-uniform up to 8,192 (2,048 on the CPU). Every other shape is aligned, to multiples of 16 bytes; one
whose floor is under 5 us is drawn again. The sweep is every instance that applies, then other launch parameters.
"""

import argparse
import itertools
import json
import math
import statistics
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

import tilewright
from tilewright.dtypes import ITEMSIZE
from tilewright_codegen.measure import timing
from tilewright_codegen.measure.verification.stage import Stage
from tilewright_codegen.outputs import check_output
from tilewright_codegen.targets import Target, find_target

LEAST_FLOOR_US = 5
FINALISTS = 3


def draw(seed: int, count: int, target: Target, dtype: str, layout: str, all_aligned: bool) -> list[tilewright.Problem]:
    random, largest = np.random.default_rng(seed), 8192 if target.is_gpu else 2048
    problems: list[tilewright.Problem] = []
    while len(problems) < count:
        step = 16 // ITEMSIZE[dtype] if all_aligned or len(problems) % 2 == 0 else 1
        m, n, k = (step * math.ceil(int(largest**share) / step) for share in random.random(3))
        problem = tilewright.GemmProblem(m=m, n=n, k=k, dtype=dtype, layout=layout)
        if timing.floor_us(problem, target) >= LEAST_FLOOR_US:
            problems.append(problem)
    return problems


def sweep(library: tilewright.Library, problem: tilewright.Problem, target: str, size: int) -> list[tilewright.Choice]:
    """The library's choice first. Each instance in turn then varies one launch parameter, up to `size` in all."""
    choices = library.choices(problem, target)

    def variations(name: str) -> list[tuple[str, dict[str, int]]]:
        return [(name, {key: value}) for key, values in library.launch_parameters(name).items() for value in values]

    turns = itertools.zip_longest(*(variations(choice.instance.name) for choice in choices))
    for name, parameters in filter(None, itertools.chain.from_iterable(turns)):
        if len(choices) >= size:
            break
        with suppress(tilewright.UnservedError):
            choice = library.choose(problem, instance=name, parameters=parameters)
            if all(choice.solution.launches != other.solution.launches for other in choices):
                choices.append(choice)
    return choices


def compare(library: tilewright.Library, stage: Stage, choices: list[tilewright.Choice]) -> dict[str, object]:
    """Screens every candidate, then times the fastest again beside the choice, so that luck picks no best."""
    problem, usual_us = choices[0].query.problem, choices[0].solution.estimate_us
    staged = stage.place(problem, timing.operand_sets(problem, find_target(choices[0].instance.target)))
    plans = [library.plan(problem, instance=each.instance, parameters=each.solution.parameters) for each in choices]
    calls = {index: partial(staged.launch, plan) for index, plan in enumerate(plans)}
    estimates = [each.solution.estimate_us for each in choices]
    screened = [timing.median_times_us({0: calls[index]}, staged, estimates[index], rounds=1)[0] for index in calls]
    finalists = {0, *sorted(calls, key=screened.__getitem__)[:FINALISTS]}
    times = timing.median_times_us({index: calls[index] for index in finalists}, staged, usual_us)
    best = min(times, key=times.__getitem__)
    for index in {0, best}:
        if fault := staged.check(plans[index]).fault:
            raise SystemExit(f"{plans[index]} is wrong: {fault}")
    return {
        "problem": str(problem),
        "share": times[best] / times[0],
        "best": best,
        "candidates": [
            [each.instance.name, each.solution.parameters, each.solution.estimate_us, times.get(index, screened[index])]
            for index, each in enumerate(choices)
        ],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", choices=["workload", "model"])
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--aligned", action="store_true", help="align every shape")
    parser.add_argument("--library")
    parser.add_argument("--target")
    parser.add_argument("--dtype", help="f16 on a GPU, f32 on the CPU")
    parser.add_argument("--layout", default="rrr")
    parser.add_argument("--candidates", type=int, default=64, help="launch parameters fill the sweep up to this size")
    parser.add_argument("--json", type=Path, help="write each candidate's name, parameters, estimate and time here")
    options = parser.parse_args()
    if options.json:
        check_output(options.json, "a sweep that this script wrote", rb'\[(\{"problem":|\])')
    library = tilewright.load(options.library)
    target = find_target(library.sites.target(options.target))
    dtype = options.dtype or ("f16" if target.is_gpu else "f32")
    problems = draw(options.seed, options.count, target, dtype, options.layout, options.aligned)
    if options.task == "workload":
        print(*problems, sep="\n")
        return

    rows, sizes, shares = [], [], []
    with Stage(library.sites.device(target.name)) as stage:
        for problem in problems:
            choices = sweep(library, problem, target.name, options.candidates)
            rows.append(row := compare(library, stage, choices))
            sizes.append(len(choices))
            shares.append(row["share"])
            chosen, best = (f"{choices[at].instance} {choices[at].solution.parameters}" for at in (0, row["best"]))
            print(f"{row['share']:.2f}  {problem}  {chosen}" + (f"  lost to {best}" if row["best"] else ""), flush=True)
    if options.json:
        options.json.write_text(json.dumps(rows))
    print(
        f"On {stage.device.name}, seed {options.seed}, the choice has {statistics.geometric_mean(shares):.3f} of the "
        f"speed of the best of {min(sizes)} to {max(sizes)} candidates (geometric mean); worst {min(shares):.3f}"
    )


if __name__ == "__main__":
    main()
