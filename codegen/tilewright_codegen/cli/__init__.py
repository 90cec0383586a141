"""The `tilewright` command: registers the commands, and turns errors into messages and exit statuses.

A command is a function in a module of this folder. It imports what is slow to import inside its body.
"""

import sys
import warnings
from collections.abc import Sequence
from typing import Annotated

import typer

import tilewright

from . import building, doctor, linking, measuring, querying, report, shipping, show, tuning, workload
from .output import BAD_INPUT, FAILED, warn

app = typer.Typer(
    name="tilewright",
    help="Turns YAML specs into libraries of fast GEMM and convolution kernels.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
)
app.command()(building.check)
app.command()(building.generate)
app.command()(building.build)
app.command("list")(querying.list_instances)
app.command()(querying.select)
app.command()(show.show)
app.command()(measuring.run)
app.command()(measuring.verify)
app.command()(measuring.bench)
app.command()(workload.workload)
app.command()(tuning.cover)
app.command()(tuning.tune)
app.command()(building.seal)
app.command()(shipping.pack)
app.command()(linking.link)
app.command()(shipping.export)
app.command()(report.report)
app.command()(doctor.doctor)
app.command()(building.schema)
app.command()(shipping.cmake_dir)


@app.callback(invoke_without_command=True)
def _version(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    if version:
        print(f"tilewright {tilewright.__version__}")
        raise typer.Exit


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs one command and exits with its status."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: warn(f"warning: {message}")
            app(arguments, prog_name="tilewright")
    except (tilewright.Error, OSError) as error:
        warn(str(error))
        sys.exit(FAILED if isinstance(error, tilewright.UnservedError) else BAD_INPUT)
