"""`tilewright workload`, and the reading of workload files for the other commands."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import tilewright

from .options import JsonOption
from .output import print_json, warn

if TYPE_CHECKING:
    from ..workloads import Entry, Workload

FilesArgument = Annotated[
    list[Path], typer.Argument(metavar="FILE...", help="Problem lines, CSV, or logs that `workload` reads.")
]
DtypeOption = Annotated[
    str | None, typer.Option("--dtype", metavar="TYPE", help="The inputs' type in a workload's tables that name none.")
]


def read_and_report(files: list[Path], dtype: str | None) -> "Workload":
    """Reads the files, and says on stderr what was skipped or assumed."""
    from ..workloads import read_workload

    found = read_workload(files, dtype=dtype)
    for message in found.messages():
        warn(message)
    return found


def read_strictly(files: list[Path], dtype: str | None) -> "list[Entry]":
    """For commands that spend time on a workload: a mistyped problem stops them before they start."""
    found = read_and_report(files, dtype)
    if count := sum(line.count for line in found.skipped if line.malformed):
        raise tilewright.ArgumentError(
            f"{count:,} of the lines above could not be read; correct them, or use what `tilewright workload` prints"
        )
    return found.entries


def workload(
    files: FilesArgument,
    dtype: DtypeOption = None,
    fully_aligned: Annotated[
        bool, typer.Option("--aligned", help="Drop the alignments, to take a log made on the CPU to a GPU.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Prints logs of rocBLAS, hipBLASLt, MIOpen, ckProfiler and PyTorch, or tables, as problem lines with counts."""
    from ..workloads.alignment import aligned_entries

    entries = read_and_report(files, dtype).entries
    if fully_aligned:
        entries = aligned_entries(entries)
    if as_json:
        print_json([{"problem": str(entry.problem), "count": entry.count} for entry in entries])
    else:
        print(*entries, sep="\n")
