"""`tilewright run`, `verify` and `bench`."""

import math
import re
import shlex
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import tilewright
from tilewright.errors import OutOfMemoryError
from tilewright.select.catalog import is_disabled

from .options import DEFAULT_LIBRARY, JsonOption, LibraryOption, ProblemArgument, TargetOption, problem_line
from .output import FAILED, print_json, print_table, progress_bar, warn
from .workload import DtypeOption, FilesArgument, read_strictly

if TYPE_CHECKING:
    from ..measure.opening import Source
    from ..measure.timing.benchmark import Result

EmulateOption = Annotated[bool, typer.Option("--emulate", help="Run GPU kernels in the emulator, on the host.")]
AtomicsOption = Annotated[bool, typer.Option("--atomics", help="Allow solutions that add with atomics.")]
RoundsOption = Annotated[int, typer.Option(min=1, help="Timed batches, of which the median counts.")]


def run(
    problem: ProblemArgument,
    library: LibraryOption = DEFAULT_LIBRARY,
    target: TargetOption = None,
    instance: Annotated[str | None, typer.Option(metavar="NAME", help="Run this instance.")] = None,
    parameter: Annotated[
        list[str] | None, typer.Option(metavar="NAME=N", help="Pin a launch parameter, such as split_k=4. Repeats.")
    ] = None,
    peer: Annotated[bool, typer.Option(help="Time the vendor's library too.")] = False,
    atomics: AtomicsOption = False,
    emulate: EmulateOption = False,
    rounds: RoundsOption = 7,
    as_json: JsonOption = False,
) -> None:
    """Runs a problem, checks it against a float64 reference, and prints its time, TFLOP/s and GB/s."""
    from ..measure.timing.benchmark import Settings, measure

    parsed = tilewright.parse_problem(problem_line(problem))
    pinned = dict(map(_pinned_parameter, parameter or ()))
    source, opened = _open(library, emulate)
    target = target or (instance and opened.instance(instance).target)
    choice = opened.choose(parsed, target, instance=instance, parameters=pinned, deterministic=not atomics)
    opened.sites.device(choice.instance.target)  # a missing GPU is bad input, not a wrong result
    settings = Settings(target, instance, pinned, None, not atomics, peer, thorough=True, rounds=rounds)
    (result,) = measure(source, [parsed], settings, fatal=(OutOfMemoryError,))
    result.instance = result.instance or choice.instance.name
    if as_json:
        print_json(vars(result))
    else:
        _print_run(result, math.prod(parsed.operands["out"].shape))
    if not result.correct:
        raise typer.Exit(FAILED)


def verify(
    patterns: Annotated[
        list[str] | None, typer.Argument(metavar="[PATTERN...]", help="Names, families or patterns such as '*.rcr.*'.")
    ] = None,
    library: LibraryOption = DEFAULT_LIBRARY,
    target: TargetOption = None,
    op: Annotated[str | None, typer.Option(help="gemm or conv.")] = None,
    dtype: Annotated[str | None, typer.Option(help="The input type.")] = None,
    layout: Annotated[str | None, typer.Option(help="Such as rcr or nhwc.")] = None,
    emulate: EmulateOption = False,
    jobs: Annotated[int, typer.Option("--jobs", "-j", min=1, max=256, help="Instances to check at once.")] = 1,
    repeats: Annotated[int, typer.Option(min=1, help="Runs of each random case that must give the same bits.")] = 2,
    every: Annotated[int, typer.Option(min=1, metavar="N", help="Take only every Nth case of an instance.")] = 1,
    timeout: Annotated[float, typer.Option(min=0.1, metavar="SECONDS", help="The limit for one case.")] = 120,
    as_json: JsonOption = False,
) -> None:
    """Checks every instance that can run here at edge sizes derived from its own tile and rules."""
    from ..measure import verification

    source, opened = _open(library, emulate)
    names = [
        each.name
        for name in _targets_to_verify(opened, target, emulate)
        for each in opened.instances(op=op, target=name, dtype=dtype, layout=layout)
        if not patterns or is_disabled(each, tuple(patterns))
    ]
    if emulate and (others := len(tilewright.load(library).instances()) - len(opened.instances())):
        warn(f"{others} instances of the library are left out: the emulator does not run their family")
    if not names:
        raise tilewright.ArgumentError("no instance that can run here matches, so nothing was verified")
    reports, start = [], time.monotonic()
    with progress_bar("Verifying") as progress:
        for report in verification.verify(source, names, verification.Options(repeats, False, every, timeout), jobs):
            reports.append(report)
            progress(len(reports), len(names))
            if not (report.correct or as_json):
                print(f"FAILED {report.instance}", *report.failures, sep="\n  ", flush=True)
    passed, runs = sum(each.correct for each in reports), sum(each.runs for each in reports)
    if as_json:
        print_json([each.to_json() for each in sorted(reports, key=lambda each: each.instance)])
    else:
        where = " in the emulator" if emulate else ""
        print(f"{passed} of {len(names)} instances passed{where}: {runs:,} runs in {time.monotonic() - start:.1f} s")
    if passed < len(names):
        raise typer.Exit(FAILED)


def bench(
    files: FilesArgument,
    library: LibraryOption = DEFAULT_LIBRARY,
    target: TargetOption = None,
    changes: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="KEY=VALUE", help="Change every problem, as in dtype=f32, n=1 or bias=1. Repeats."
        ),
    ] = None,
    kernel: Annotated[
        str | None, typer.Option(metavar="PATTERN", help="Choose only among this family or names.")
    ] = None,
    peer: Annotated[bool, typer.Option(help="Time the vendor's library too.")] = True,
    atomics: AtomicsOption = False,
    rounds: RoundsOption = 7,
    db: Annotated[Path | None, typer.Option(metavar="FILE", help="A tuning file.")] = None,
    tables: Annotated[bool, typer.Option(help="Let the library's shipped tuning tables choose.")] = True,
    baseline: Annotated[Path | None, typer.Option(metavar="DIR", help="Time this other library too.")] = None,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw the ratios: .svg, .png or .pdf.")] = None,
    dtype: DtypeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Checks and times a workload beside the vendor's library. A ratio above 1 means that ours is faster."""
    from ..measure.timing import benchmark
    from ..measure.timing import plot as plotting

    entries = read_strictly(files, dtype)
    problems = list(dict.fromkeys(_changed(entry.problem, changes or []) for entry in entries))
    if plot:
        plotting.check_plot_path(plot)
    source, opened = _open(library, db=db, tables=tables)
    opened.sites.device(opened.sites.target(target))
    other = _open(baseline, tables=tables)[0] if baseline else None
    settings = benchmark.Settings(
        target, only=kernel, deterministic=not atomics, peer=peer, rounds=rounds, baseline=other
    )
    results = []
    with progress_bar("Timing") as progress:
        for result in benchmark.measure(source, problems, settings):
            results.append(result)
            progress(len(results), len(problems))
    totals = benchmark.summary(results)
    if as_json:
        print_json({"results": [vars(each) for each in results], **totals})
    else:
        _print_bench(results, totals)
    if plot:
        plotting.plot(results, plot)
    if totals["failed"]:
        raise typer.Exit(FAILED)


def _open(library: Path, emulate: bool = False, **choosing: Any) -> tuple["Source", tilewright.Library]:
    from ..measure.opening import Source

    source = Source(library, emulate, **choosing)
    return source, source.open()


def _pinned_parameter(text: str) -> tuple[str, int]:
    name, _, value = text.partition("=")
    try:
        return name, int(value)
    except ValueError:
        raise tilewright.ArgumentError(f"a launch parameter is written as split_k=4, not {text!r}") from None


def _changed(problem: tilewright.Problem, changes: list[str]) -> tilewright.Problem:
    op, *words = shlex.split(str(problem))
    words += re.findall(r"""(?:[^\s"']|"[^"]*"|'[^']*'|["'])+""", problem_line(changes))
    keyed = {word.lower().partition("=")[0]: word for word in words}
    return tilewright.parse_problem(problem_line([op, *keyed.values()]))


def _targets_to_verify(library: tilewright.Library, wanted: str | None, emulate: bool) -> list[str]:
    """A target that was named must be able to run. Of the others, each that cannot is reported."""
    found = []
    for target in [library.sites.target(wanted)] if wanted not in (None, "native") else library.targets:
        try:
            library.sites.device(target)
        except tilewright.DeviceError as error:
            if wanted not in (None, "native"):
                raise
            advice = "" if emulate or target.startswith("cpu") else " (try --emulate)"
            warn(f"{target} is not verified{advice}: {error}")
        else:
            found.append(target)
    return found


def figure(value: float | None, digits: int = 1) -> str:
    return "-" if value is None else f"{value:,.{digits}f}"


def with_parameters(instance: str | None, parameters: dict[str, int]) -> str:
    return " ".join([instance or "-", *(f"{name}={value}" for name, value in parameters.items())])


def _print_run(result: "Result", elements: int) -> None:
    print(f"problem   {result.problem}\ninstance  {with_parameters(result.instance, result.parameters)}")
    if result.correct:
        checked = "all" if result.checked_elements == elements else f"{result.checked_elements:,} of"
        print(f"correct   largest error {result.max_error:.3g} over {checked} {elements:,} elements")
    else:
        print(f"WRONG     {result.fault}")
    if result.time_us:
        print(f"time      {result.time_us:,.1f} us, {result.tflops:.3g} TFLOP/s, {result.gbps:,.1f} GB/s")
        if result.neighbour_us:
            print(f"          with a foreign kernel after each call, which alone takes {result.neighbour_us:.1f} us")
        print(f"floor     {figure(result.floor_us)} us\ndevice    {result.device}")
    if result.serial_time_us:
        print(f"          {result.serial_time_us:,.1f} us with dependent launch off")
    if result.ratio:
        print(f"peer      {result.peer_time_us:,.1f} us for {result.peer}, {result.ratio:.2f} times ours")
    if result.note:
        print(f"note      {result.note}")


def _print_bench(results: list["Result"], totals: dict[str, Any]) -> None:
    serial = any(each.serial_time_us for each in results)
    header = ["problem", "ours us", *["serial us"] * serial, "peer us", "floor us", "ratio", "TFLOP/s"]
    rows = [
        [
            each.problem,
            *map(figure, [each.time_us, *[each.serial_time_us] * serial, each.peer_time_us, each.floor_us]),
            figure(each.ratio, 2),
            f"{each.tflops:.3g}" if each.tflops else "-",
            "near" if each.near else each.reason or "-",
            with_parameters(each.instance, each.parameters),
        ]
        for each in results
    ]
    print_table([*header, "choice", "instance"], rows)
    for each in results:
        if each.fault:
            print(f"FAILED {each.problem}: {each.fault}")
    for note in dict.fromkeys(each.note for each in results if each.note):
        print(note)
    if neighbour_us := next((each.neighbour_us for each in results if each.neighbour_us), None):
        print(f"Both sides' times include a foreign kernel after each call, which alone takes {neighbour_us:.1f} us")
    if totals["tuned"]:
        others = f"; the others' mean is {totals['untuned_mean_ratio']:.3f}" if totals["untuned_mean_ratio"] else ""
        print(f"A tuning table or file chose for {totals['tuned']} of {len(results)} problems{others}")
    if totals["baseline_mean_ratio"]:
        mean, worst = totals["baseline_mean_ratio"], totals["baseline_worst_ratio"]
        print(f"The baseline's time over ours: geometric mean {mean:.3f}, worst {worst:.3f}")
    if totals["compared"]:
        peers = ", ".join(sorted({each.peer for each in results if each.peer}))
        device = next(each.device for each in results if each.device)
        print(
            f"{peers} over ours on {device}, {totals['compared']} of {len(results)} problems: "
            f"geometric mean {totals['mean_ratio']:.3f}, worst {totals['worst_ratio']:.3f}"
        )
        if serial:
            print(
                f"With dependent launch off: {totals['serial_mean_ratio']:.3f} and {totals['serial_worst_ratio']:.3f}"
            )
