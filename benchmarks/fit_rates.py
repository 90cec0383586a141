"""Fits a table of rates in a target's file to sweeps that `random_shapes.py model --json` wrote. It needs no GPU.

It lowers the error of each estimate, and the time that is lost by taking each problem's lowest estimate. It works for
any family whose cost reads the table: the rates become symbols, and the costs are evaluated on arrays.
"""

import argparse
import json
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

import tilewright_codegen
from tilewright import parse_problem
from tilewright.select.array_operators import AS_ARITHMETIC, steps_of
from tilewright_codegen.blueprint import derive
from tilewright_codegen.recipe import Solution, Term, field
from tilewright_codegen.targets import Target, find_target
from tilewright_codegen.targets.rates import rates_of, with_rates

COMMON_ERROR = 0.4  # The share that is forgiven of an error which all of a problem's candidates have.
OUTLIER = 0.1  # Larger errors count in proportion, not squared.
DOUBT = 0.025  # An estimate that is higher by this much is taken e times less often.
REGRET_WEIGHT, PRIOR_WEIGHT = 2, 0.5
NUDGE = 1e-4


@dataclass(frozen=True)
class Sweep:
    """One value for each timed candidate. `estimate` takes the logarithms of rates, and gives a row for each row."""

    problems: Any
    times: Any
    defaults: Any
    estimate: Callable[[Any], Any]
    start: Any  # the logarithms of the rates as the file has them

    def total(self, values: Any) -> Any:
        return np.array([np.bincount(self.problems, row) for row in values])

    def least(self, values: Any) -> Any:
        """The lowest value of each candidate's problem."""
        lowest = np.full(self.problems.max() + 1, np.inf)
        np.minimum.at(lowest, self.problems, values)
        return lowest[self.problems]


def on_arrays(term: Any, values: Mapping[str, Any], known: dict[Term, Any]) -> Any:
    if not isinstance(term, Term):
        return np.array([term], float)
    if term.operator == "name":
        return values[term.operands[0]]
    if term not in known:
        operands = np.broadcast_arrays(*(on_arrays(each, values, known) for each in term.operands))
        known[term] = np.empty(operands[0].shape)
        for step in steps_of(AS_ARITHMETIC.get(term.operator, term.operator), operands, known[term]):
            step()
    return known[term]


def read_sweep(
    paths: list[Path], specs: list[Path] | None, target: Target, family: str, table: str, start: Mapping[str, float]
) -> Sweep:
    blueprints, timed = tilewright_codegen.check(specs, target.name).instances, defaultdict(list)
    hardware = {"units": target.units, "shared_limit": target.shared_bytes, "batch_invariant": 0, "deterministic": 0}
    for number, row in enumerate(row for path in paths for row in json.loads(path.read_text())):
        fields = parse_problem(row["problem"]).fields() | hardware
        for name, parameters, _, time in row["candidates"]:
            if name in blueprints and blueprints[name].request.family == family:
                chosen = {f"%{key}": value for key, value in parameters.items()}
                timed[name].append(fields | chosen | {"problem": number, "time": time})
    if not timed:
        raise SystemExit(f"the sweeps time no instance of {family} on {target.name}; --spec names others")
    symbolic = with_rates(target, table, {name: field(f"rate {name}") for name in start})
    solutions = [derive(replace(blueprints[name].request, target=symbolic)).solution() for name in timed]
    tables = [{key: np.array([row[key] for row in rows], float) for key in rows[0]} for rows in timed.values()]
    as_given = {f"rate {name}": np.array([rate], float) for name, rate in start.items()}

    def estimate(logarithms: Any) -> Any:
        rates = dict(zip(as_given, np.exp(logarithms).T[..., None], strict=True))
        return np.hstack(
            [
                np.broadcast_to(on_arrays(each.cost, table | rates, {}), (len(logarithms), len(table["time"])))
                for each, table in zip(solutions, tables, strict=True)
            ]
        )

    def is_default(solution: Solution, table: Mapping[str, Any]) -> Any:
        same = [
            on_arrays(each.default, {**table, **as_given}, {}) == table[f"%{each.name}"] for each in solution.parameters
        ]
        return np.all([table["time"] > 0, *same], 0)

    problems, times = (np.hstack([table[key] for table in tables]) for key in ("problem", "time"))
    defaults = np.hstack(list(map(is_default, solutions, tables)))
    return Sweep(np.unique(problems, return_inverse=True)[1], times, defaults, estimate, np.log(list(start.values())))


def residuals(sweep: Sweep, logarithms: Any) -> Any:
    estimates, regrets = np.log(sweep.estimate(logarithms)), np.log(sweep.times / sweep.least(sweep.times))
    errors = estimates - np.log(sweep.times)
    errors -= COMMON_ERROR * (sweep.total(errors) / np.bincount(sweep.problems))[:, sweep.problems]
    errors *= np.where(sweep.defaults, 1, 0.3) / (1 + (errors / OUTLIER) ** 2) ** 0.25
    offered = np.where(sweep.defaults, estimates, estimates + 1)
    chances = np.exp((sweep.least(offered[0]) - offered) / DOUBT)
    lost = sweep.total(chances * regrets) / sweep.total(chances)
    moved = logarithms - sweep.start
    return np.hstack([errors, REGRET_WEIGHT * np.sqrt(lost + 4 * lost**2 + 1e-3), PRIOR_WEIGHT * moved])


def fit(sweep: Sweep, logarithms: Any, rounds: int) -> Any:
    """Gauss-Newton, with the best of several dampings in each round."""
    unit = np.eye(len(logarithms))
    for _ in range(rounds):
        here, *nudged = residuals(sweep, np.vstack([logarithms, logarithms + NUDGE * unit]))
        slopes = (np.array(nudged) - here) / NUDGE
        moves = [np.linalg.solve(slopes @ slopes.T + 10.0**power * unit, slopes @ here) for power in range(-1, 5)]
        trials = np.vstack([logarithms, logarithms - np.clip(moves, -0.5, 0.5)])
        logarithms = trials[np.nanargmin((residuals(sweep, trials) ** 2).sum(axis=1))]
    return logarithms


def describe(sweep: Sweep, logarithms: Any) -> str:
    (estimates,) = sweep.estimate(logarithms[None])
    offered = np.where(sweep.defaults, estimates, np.inf)
    shares = (sweep.least(sweep.times) / sweep.times)[sweep.defaults & (offered == sweep.least(offered))]
    return (
        f"estimates are off by {np.median(np.abs(np.log(estimates / sweep.times))):.1%} (median); "
        f"the choice has {np.exp(np.log(shares).mean()):.3f} of the best speed, worst {shares.min():.3f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("family")
    parser.add_argument("sweeps", type=Path, nargs="+")
    parser.add_argument("--target", default="sm_90a")
    parser.add_argument("--table", help="of the target's file; by default the one named as the family")
    parser.add_argument("--rate", action="append", help="fit only these, and hold the others")
    parser.add_argument("--spec", type=Path, action="append", help="of the swept instances; the shipped by default")
    parser.add_argument("--rounds", type=int, default=6)
    options = parser.parse_args()
    target, table = find_target(options.target), options.table or options.family
    try:
        rates = rates_of(target, table)
        start = {name: rates[name] for name in options.rate or rates or [table]}
    except KeyError as missing:
        raise SystemExit(f"{target.name}'s file has no table or rate {missing}") from None
    with np.errstate(all="ignore"):
        sweep = read_sweep(options.sweeps, options.spec, target, options.family, table, start)
        fitted = fit(sweep, sweep.start, options.rounds)
        print(f"# Before: {describe(sweep, sweep.start)}\n# After: {describe(sweep, fitted)}\n[{table}]")
    for name, rate in zip(start, np.exp(fitted), strict=True):
        print(f"{name} = {rate:.3g}")


if __name__ == "__main__":
    main()
