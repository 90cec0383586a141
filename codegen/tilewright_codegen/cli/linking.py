"""The command that makes a library for C and C++: link."""

from pathlib import Path
from typing import Annotated

import typer

from .options import DEFAULT_LIBRARY, LibraryOption
from .shipping import OutOption


def link(
    name: Annotated[str, typer.Option(help="The NAME of libNAME.so, NAME.h and NAME_library().")],
    out: OutOption = Path("dist"),
    library: LibraryOption = DEFAULT_LIBRARY,
    db: Annotated[Path | None, typer.Option(metavar="FILE", help="A tuning file to build in.")] = None,
    blas: Annotated[bool, typer.Option("--blas", help="Add the BLAS names of GEMM, on the CPU.")] = False,
    arch: Annotated[str | None, typer.Option(help="x86_64 or aarch64. Default: that of the CPU kernels.")] = None,
    cc: Annotated[str | None, typer.Option(metavar="COMMAND", help="A C compiler, in place of ziglang's.")] = None,
) -> None:
    """Makes a library that C and C++ programs link, with no Python."""
    from .. import native

    print(*native.link(library, name, out, db=db, blas=blas, arch=arch, cc=cc), sep="\n")
