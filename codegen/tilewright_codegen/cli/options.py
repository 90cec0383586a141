"""The options that several commands share. Use as `library: LibraryOption = DEFAULT_LIBRARY`."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from tilewright import Error, load
from tilewright.select.sites import target_name

DEFAULT_LIBRARY = Path("generated/lib")
_BARE_FORMULA = re.compile(r"\A(epilogue=)(?!.*\s\w+=[^=])([^\"'\u201c]*)\Z", re.IGNORECASE)


def _known_target(context: typer.Context, name: str | None) -> str | None:
    """A misspelt target is bad input, where one that the library lacks is an unserved problem.

    A library may have a target that this toolchain lacks: a later release's, or one from another user's own file.
    """
    if not name:
        return None
    from ..spec.target_names import target_names

    try:
        return ",".join(target_names(target_name(name)))
    except Error:
        with suppress(Error):
            if target_name(name) in load(context.params.get("library")).targets:
                return target_name(name)
        raise


# Eager, so that it is known when the target is checked.
LibraryOption = Annotated[
    Path,
    typer.Option("--library", envvar="TILEWRIGHT_LIBRARY", metavar="DIR", is_eager=True, help="The library's folder."),
]
TargetOption = Annotated[
    str | None,
    typer.Option("--target", metavar="T", callback=_known_target, help="A target, such as cpu, gfx942 or sm_90a."),
]
TargetsOption = Annotated[
    list[str] | None,
    typer.Option("--target", metavar="T", help="A target, such as cpu, gfx942, h100, amd, native or all. Repeats."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
SchedulerOption = Annotated[
    str | None, typer.Option("--scheduler", metavar="ADDRESS", help="Spread the work over this Dask cluster.")
]
ProblemArgument = Annotated[
    list[str],
    typer.Argument(metavar="PROBLEM", help="Such as: gemm m=1024 n=2048 k=512 dtype=f16. Quotes are optional."),
]


def problem_line(words: Iterable[str]) -> str:
    """Joins a problem's words, and gives a formula back the quotes that the shell took."""
    return " ".join(_BARE_FORMULA.sub(r'\1"\2"', word) for word in words)
