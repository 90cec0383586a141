"""The commands that ask a library what it holds and what it would choose: list and select."""

from typing import Annotated, Any

import typer

import tilewright
from tilewright.manifest.launches import Launch

from .options import DEFAULT_LIBRARY, JsonOption, LibraryOption, ProblemArgument, TargetOption, problem_line
from .output import print_json, print_table, warn

_REASONS = {
    "override": "it was named",
    "tuned": "the tuning file has this problem",
    "shipped": "the library's table has this problem",
    "model": "the cost model ranks it first",
}


def list_instances(
    library: LibraryOption = DEFAULT_LIBRARY,
    target: TargetOption = None,
    op: Annotated[str | None, typer.Option(help="gemm or conv.")] = None,
    dtype: Annotated[str | None, typer.Option(help="The input type.")] = None,
    layout: Annotated[str | None, typer.Option(help="Such as rcr or nhwc.")] = None,
    kernel: Annotated[str | None, typer.Option(help="The kernel family.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Lists a library's instances."""
    from ..spec.target_names import resolve_targets, target_names

    opened = tilewright.load(library)
    names = () if target in opened.targets else target_names(target)
    # A library's `cpu` is the best that it has, which need not be this machine's best.
    targets = [*(["cpu"] if {"cpu", "native"} & {*names} else []), *(each.name for each in resolve_targets(names))]
    wanted = {each.name for name in targets or [target or ""] for each in opened.instances(target=name)}
    found = opened.instances(op=op, dtype=dtype, layout=layout, kernel=kernel)
    found = [instance for instance in found if instance.name in wanted]
    if as_json:
        print_json([instance.to_json() for instance in found])
    elif found:
        columns = "registers", "shared_bytes", "spill_bytes"
        rows = ([each.name, *((each.resources or {}).get(column, "-") for column in columns)] for each in found)
        print_table(["instance", *columns], rows)
    else:
        warn(f"no instance matches; the library has {len(opened.instances())}, for {', '.join(opened.targets)}")


def select(
    problem: ProblemArgument,
    library: LibraryOption = DEFAULT_LIBRARY,
    target: TargetOption = None,
    explain: Annotated[bool, typer.Option("--explain", help="Say why each other instance lost.")] = False,
    instance: Annotated[str | None, typer.Option(metavar="NAME", help="Use this instance.")] = None,
    db: Annotated[str | None, typer.Option(metavar="FILE", help="A tuning file.")] = None,
    deterministic: Annotated[bool, typer.Option(help="Refuse solutions that add with atomics.")] = True,
    batch_invariant: Annotated[bool, typer.Option("--batch-invariant", help="Choose without regard to m.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Prints the instance chosen for a problem, and its launches. Needs no device."""
    parsed, opened = tilewright.parse_problem(problem_line(problem)), tilewright.load(library, db=db)
    demands: dict[str, Any] = {"deterministic": deterministic, "batch_invariant": batch_invariant}
    target = target or (instance and opened.instance(instance).target)
    losers = opened.rejections(parsed, target, **demands) if (explain or as_json) and not instance else []
    rejected = [{"instance": loser.name, "reason": reason} for loser, reason in losers]
    report: dict[str, Any] = {"instance": None, "reason": None, "workspace_bytes": 0, "launches": []}
    try:
        choice = opened.choose(parsed, target, instance=instance, **demands)
        report = choice.to_json()
        if not as_json:
            _print_choice(choice)
    finally:  # an unserved problem is where the reasons matter most
        if as_json:
            print_json(report | {"rejected": rejected})
        elif rejected:
            print_table(["rejected", "reason"], ([*each.values()] for each in rejected))


def _print_choice(choice: tilewright.Choice) -> None:
    solution = choice.solution
    why = f"it won the tuned problem nearby, `{choice.near}`" if choice.near else _REASONS[choice.reason]
    print(choice.instance.name)
    print(f"  reason: {choice.reason}; {why}")
    print(f"  estimate: {solution.estimate_us:.3g} us")
    print(f"  workspace: {solution.workspace_bytes:,} bytes")
    for name, value in solution.parameters.items():
        print(f"  {name}: {value}")
    for number, launch in enumerate(solution.launches, 1):
        print(f"  launch {number}: {launch.symbol}\n    {_shape(launch)}")


def _shape(launch: Launch) -> str:
    sizes = {"grid": launch.grid, "block": launch.block, "cluster": launch.cluster}
    shown = [f"{key} {'x'.join(map(str, value))}" for key, value in sizes.items() if key == "grid" or max(value) > 1]
    attributes = [name for name, value in launch.attributes.items() if value]
    return ", ".join([*shown, f"{launch.shared_bytes:,} dynamic shared bytes", *attributes])
