"""The commands that take a library elsewhere: pack, export and cmake-dir."""

from pathlib import Path
from typing import Annotated

import typer

import tilewright

from .options import DEFAULT_LIBRARY, LibraryOption, ProblemArgument, TargetOption, problem_line

OutOption = Annotated[Path, typer.Option("--out", metavar="DIR", help="The folder to write to.")]


def pack(
    name: Annotated[str, typer.Option(help="The name of the wheel and of its package.")],
    out: OutOption = Path("dist"),
    version: Annotated[str, typer.Option(help="The wheel's version.")] = "1.0",
    library: LibraryOption = DEFAULT_LIBRARY,
) -> None:
    """Makes a wheel of a library, with the runtime inside it."""
    from ..library import wheel

    print(wheel.pack(library, name, out, version=version))


def export(
    problem: ProblemArgument,
    out: OutOption,
    name: Annotated[str | None, typer.Option(help="The C function. Default: tilewright_gemm or _conv.")] = None,
    instance: Annotated[str | None, typer.Option(metavar="NAME", help="Use this instance.")] = None,
    db: Annotated[Path | None, typer.Option(metavar="FILE", help="A tuning file.")] = None,
    library: LibraryOption = DEFAULT_LIBRARY,
    target: TargetOption = None,
) -> None:
    """Writes the solution of one problem as standalone source, with a C header and launcher."""
    from ..export import export

    opened = tilewright.load(library, db=db)
    print(*export(opened, problem_line(problem), out, target=target, instance=instance, name=name), sep="\n")


def cmake_dir() -> None:
    """Prints the folder in which CMake's find_package finds tilewright."""
    print(Path(__file__).parents[1] / "cmake")
