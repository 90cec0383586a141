"""The commands that read specs: check, generate, build and schema."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from tilewright.manifest import Manifest

from .options import DEFAULT_LIBRARY, JsonOption, LibraryOption, SchedulerOption, TargetsOption
from .output import FAILED, print_json, progress_bar, warn
from .workload import DtypeOption

if TYPE_CHECKING:
    from ..library import BuildReport

SpecArguments = Annotated[
    list[Path] | None, typer.Argument(metavar="[SPEC...]", help="Spec files or folders. Default: the shipped specs.")
]
OutOption = Annotated[Path, typer.Option("--out", metavar="DIR", help="The library's folder.")]
WorkloadsOption = Annotated[
    list[Path] | None, typer.Option("--workload", metavar="FILE", help="Keep only what this needs. Repeats.")
]
StaticOption = Annotated[bool, typer.Option("--static", help="Compile the workload's sizes and strides in.")]
DbOption = Annotated[Path | None, typer.Option(metavar="FILE", help="A tuning file for the workload's choices.")]


def check(specs: SpecArguments = None, targets: TargetsOption = None, as_json: JsonOption = False) -> None:
    """Validates specs, and counts their instances by target."""
    from .. import spec
    from ..library.order import Order
    from ..spec.target_names import resolve_targets, target_names

    expansion = spec.check(specs, targets)
    counts = expansion.counts
    if not all(counts[target.name] for target in resolve_targets(target_names(targets))):
        _ = Order(specs, targets).instances  # raises where `build` would, with the cause
    names = sorted({*counts, *expansion.dropped})
    if as_json:
        by_target = {name: {"instances": counts[name], "dropped": expansion.dropped[name]} for name in names}
        print_json({"instances": counts.total(), "targets": by_target})
        return
    for name in names:
        print(f"{name}: {_count(counts[name], 'instance')}")
        for reason, count in expansion.dropped[name].most_common():
            print(f"  dropped {count:,}: {reason}")
    print(f"{_count(counts.total(), 'instance')} in all")


def generate(
    specs: SpecArguments = None,
    out: OutOption = DEFAULT_LIBRARY,
    targets: TargetsOption = None,
    workloads: WorkloadsOption = None,
    dtype: DtypeOption = None,
    static: StaticOption = False,
    db: DbOption = None,
    check: Annotated[bool, typer.Option("--check", help="Write nothing, and fail if the folder is stale.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Writes sources and the manifest. Needs no compiler."""
    from .. import library

    report = library.generate(
        specs, out, targets=targets, workload=workloads or None, dtype=dtype, static=static, db=db, check=check
    )
    for name in report.stale:
        warn(f"stale: {out / name}")
    _print_report(report, "stale" if report.stale else "up to date" if check else "generated", as_json)
    if report.stale:
        raise typer.Exit(FAILED)


def build(
    specs: SpecArguments = None,
    out: OutOption = DEFAULT_LIBRARY,
    targets: TargetsOption = None,
    workloads: WorkloadsOption = None,
    dtype: DtypeOption = None,
    static: StaticOption = False,
    db: DbOption = None,
    jobs: Annotated[int | None, typer.Option("--jobs", "-j", min=1, help="Default: one for each core.")] = None,
    clang: Annotated[str | None, typer.Option(metavar="PATH", help="Your own clang, for CPU and AMD targets.")] = None,
    scheduler: SchedulerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Generates and compiles a library."""
    from .. import library

    start = time.perf_counter()
    with progress_bar("Compiling") as progress:
        report = library.build(
            specs,
            out,
            targets=targets,
            workload=workloads or None,
            dtype=dtype,
            static=static,
            db=db,
            jobs=jobs,
            clang=clang,
            scheduler=scheduler,
            progress=progress,
        )
    _print_report(report, f"{report.compiled:,} compiled, {time.perf_counter() - start:.1f} s", as_json)
    _warn_of_spills(report.folder)


def schema(kind: Annotated[Literal["spec", "manifest"], typer.Argument(help="Which format.")]) -> None:
    """Prints the JSON Schema of specs or of manifests."""
    from ..library.schema import manifest_schema
    from ..spec import spec_schema

    print_json(spec_schema() if kind == "spec" else manifest_schema())


def _print_report(report: "BuildReport", outcome: str, as_json: bool) -> None:
    if as_json:
        print_json(vars(report) | {"folder": str(report.folder)})
        return
    instances = ", ".join(f"{_count(count, 'instance')} for {target}" for target, count in report.instances.items())
    print(f"{report.folder}: {instances}; {_count(report.kernels, 'kernel')}, {outcome}")


def _warn_of_spills(folder: Path) -> None:
    manifest = Manifest(folder)
    for instance in manifest.instances:
        spilled = instance.resources["spill_bytes"] if instance.resources else 0
        if spilled and manifest.targets[instance.target].kind == "hip":
            warn(f"warning: {instance.name} spills {spilled:,} bytes of registers, which is slow; try a smaller tile")


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def seal(
    folder: Annotated[Path | None, typer.Argument(metavar="[DIR]", help="The library, in place of --library.")] = None,
    library: LibraryOption = DEFAULT_LIBRARY,
) -> None:
    """Gives a manifest that you have edited a new checksum, so that the library opens again."""
    from ..library import sealing

    print(f"sealed {sealing.seal(folder or library)}")
