"""`tilewright cover` and `tune`."""

import itertools
import time
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import tilewright
from tilewright.settings import user_path

from .measuring import AtomicsOption, figure, with_parameters
from .options import DEFAULT_LIBRARY, JsonOption, LibraryOption, SchedulerOption, TargetOption, TargetsOption
from .output import BAD_INPUT, FAILED, print_json, print_table, warn
from .workload import DtypeOption, FilesArgument, read_and_report, read_strictly

if TYPE_CHECKING:
    from ..measure import Tuned


def cover(
    files: FilesArgument,
    library: LibraryOption = DEFAULT_LIBRARY,
    target: TargetsOption = None,
    dtype: DtypeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Says which problems the library serves, which only by a slow path, and which not, and why. Needs no device."""
    from ..workloads.coverage import coverage

    opened, workload = tilewright.load(library), read_and_report(files, dtype)
    wanted = opened.targets if not target or "all" in target else dict.fromkeys(map(opened.sites.target, target))
    found = [coverage(opened, entry, name) for name in wanted for entry in workload.entries]
    if as_json:
        print_json([vars(each) for each in found])
    else:
        rows = [(each.target, each.status, each.count, each.problem, each.reason or each.instance) for each in found]
        print_table(("target", "status", "count", "problem", "instance or reason"), rows)
        for name in wanted:
            counts = Counter(each.status for each in found if each.target == name)
            print(f"{name}: {counts['served']} served, {counts['slow']} by a slow path, {counts['unserved']} unserved")
    if any(line.malformed for line in workload.skipped):
        warn("some lines above could not be read, so the workload is not known to be covered")
        raise typer.Exit(BAD_INPUT)
    if any(each.status == "unserved" for each in found):
        raise typer.Exit(FAILED)


def tune(
    files: FilesArgument,
    budget: Annotated[float, typer.Option(metavar="SECONDS", help="The time for the whole run.")],
    db: Annotated[
        Path | None, typer.Option(envvar="TILEWRIGHT_TUNING_DB", metavar="FILE", help="The tuning file to add to.")
    ] = None,
    library: LibraryOption = DEFAULT_LIBRARY,
    target: TargetOption = None,
    search: Annotated[
        Path | None, typer.Option(metavar="SPEC", help="Search this spec's sweep, compiling as needed, not a library.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="SPEC", help="Where --search writes its winners; SPEC.winners.yaml by default."),
    ] = None,
    table: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Also write the records that stand, sorted, one for each problem."),
    ] = None,
    atomics: AtomicsOption = False,
    scheduler: SchedulerOption = None,
    dtype: DtypeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Measures candidates, the model's best first, and records each problem's fastest that gives the right result."""
    start = time.monotonic()
    from .. import measure
    from ..library import on_demand
    from ..measure.tuning.files import write_table
    from ..measure.tuning.winners import has_winners

    if out and not search:
        raise tilewright.ArgumentError("--out is where --search writes its winners; the tuning file is --db")
    db, out, table = (path and user_path(path) for path in (db, out, table))
    if search:
        out = out or search.with_suffix(".winners.yaml")
        db = db or out.with_suffix(".jsonl")
    if db:
        _check_outputs(db, out, table)
    entries = read_strictly(files, dtype)
    # The winners of earlier searches take part, so that a slower one does not take their place.
    specs = [path for path in (search, out) if path and (path is search or has_winners(path))]
    opened = on_demand(specs, targets=target or "native") if search else tilewright.load(library)
    left = max(budget - (time.monotonic() - start), 1e-3) if budget > 0 else budget
    results = measure.tune(opened, entries, left, db, target=target, deterministic=not atomics, scheduler=scheduler)
    if not any(each.tried for each in results) and any(each.served and not each.finished for each in results):
        warn(f"nothing was measured: no trial fits in a budget of {budget:g} s. Give a larger --budget")
    if as_json:
        print_json([{**vars(each), "problem": str(each.problem)} for each in results])
    else:
        _print_results(results, db)
    if search and out and any(each.instance for each in results):
        _write_winners(opened, out, results)
    if table and db:
        write_table(table, db)
    if any(not each.served or (each.faults and not each.instance) for each in results):
        raise typer.Exit(FAILED)


def _check_outputs(db: Path, out: Path | None, table: Path | None) -> None:
    """Refuses, before the budget is spent, to write where something would be lost."""
    from ..measure.tuning.files import check_table, check_tuning_file, trials_path
    from ..measure.tuning.winners import check_winners
    from ..outputs import is_same_file

    named = {"--table": table, "--out": out, "--db": db, "the list of trials beside --db": trials_path(db)}
    for (option, path), (other, other_path) in itertools.combinations(named.items(), 2):
        if path and other_path and is_same_file(path, other_path):
            raise tilewright.ArgumentError(f"{option} must be another file than {other}, and both are {path}")
    check_tuning_file(db)
    if out:
        check_winners(out)
    if table:
        check_table(table, db)


def _write_winners(library: tilewright.Library, out: Path, results: list["Tuned"]) -> None:
    """A problem that this run did not reach keeps the winner of an earlier one."""
    from ..library.extensible import ExtensibleLibrary
    from ..measure.tuning.winners import add_winners

    assert isinstance(library, ExtensibleLibrary)
    names = {each.instance for each in results if each.instance}
    target = min(names).partition(".")[0]
    for each in filter(lambda each: each.served, results):
        choice = library.choose(each.problem, target)  # this also derives the instances for a formula
        if not each.instance and choice.reason == "tuned":
            names.add(choice.instance.name)
    added = add_winners(out, {name: library.blueprint(name).request for name in names}, target)
    warn(f"wrote {len(names)} winning instances to {out}, of which {added} are new there")


def _print_results(results: list["Tuned"], db: Path | None) -> None:
    def row(each: "Tuned") -> tuple[Any, ...]:
        winner = with_parameters(each.instance, each.parameters) if each.instance else each.note
        return each.problem, each.count, each.tried, figure(each.before_us), figure(each.time_us), winner

    if shown := [each for each in results if each.tried or not each.served]:
        print_table(("problem", "count", "tried", "before us", "now us", "winner"), map(row, shown))
    for each in results:
        for fault in each.faults:
            warn(f"rejected for `{each.problem}`: {fault}")
    tuned = [each for each in results if each.instance]
    print(
        f"{len(tuned)} of {len(results)} problems measured, in {sum(each.tried for each in results)} trials; see {db}"
    )
    pairs = [
        (each.count * each.before_us, each.count * each.time_us) for each in tuned if each.before_us and each.time_us
    ]
    if pairs:
        before, now = map(sum, zip(*pairs, strict=True))
        print(f"Their calls take {now:,.1f} us, from {before:,.1f} us")
    if any(each.tried for each in results) and any(each.served and not each.finished for each in results):
        print("Candidates are left: the same command goes on from here")
