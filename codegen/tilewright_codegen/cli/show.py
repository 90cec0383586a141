"""`show`: one instance in full."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import tilewright

from .options import DEFAULT_LIBRARY, JsonOption, LibraryOption
from .output import print_json

if TYPE_CHECKING:
    from ..inspect import Description

_DRAWING = rb'<svg xmlns="[^"]*" font-family="sans-serif" [^>]*><rect width="100%" height="100%" fill="white" />'


def show(
    instance: Annotated[str, typer.Argument(metavar="INSTANCE", help="A name, as `list` prints it.")],
    library: LibraryOption = DEFAULT_LIBRARY,
    svg: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw which thread holds which element.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Prints an instance's parameters, rules, registers, occupancy, bank conflicts and main loop."""
    from ..inspect import describe, draw_layouts
    from ..outputs import check_output, write_output

    lib = tilewright.load(library)
    if svg:
        check_output(svg, "a drawing of `tilewright show`", _DRAWING)
        write_output(svg, draw_layouts(lib.instance(instance)).encode())
    description = describe(lib, instance)
    if as_json:
        print_json(description.to_json())
        return
    print(description.instance.name)
    for title, rows in _sections(description):
        print(f"\n{title}")
        for label, value in rows.items():
            print(f"  {label:<22} {value}".rstrip())


def _sections(description: "Description") -> Iterator[tuple[str, Mapping[str, object]]]:
    instance, loop = description.instance, description.main_loop
    yield "Files", {"source": instance.source, "binary": instance.binary or "not built"}
    yield "Parameters", instance.tile
    if parameters := description.launch_parameters:
        yield "Launch parameters", {name: ", ".join(map(str, choices)) for name, choices in parameters.items()}
    yield "Rules: it refuses a problem where", dict.fromkeys(description.rules, "")
    if description.resources:
        yield "Resources", {name: f"{count:,}" for name, count in vars(description.resources).items()}
    if description.occupancy:
        yield "Occupancy", vars(description.occupancy)
    if description.bank_conflicts:
        yield "Bank conflicts, as extra cycles of the worst access", description.bank_conflicts
    if loop:
        mix = {
            kind: f"{loop.count(kind):>4}  {', '.join(f'{count} {opcode}' for opcode, count in opcodes.items())}"
            for kind, opcodes in loop.kinds.items()
        }
        if instance.target.startswith("sm_"):
            yield "Main loop, as PTX", mix
        elif loop.vector_per_matrix is None:
            yield "Main loop", mix
        else:
            yield f"Main loop, with {loop.vector_per_matrix:.2f} other vector instructions for each matrix one", mix
    if order := description.main_loop_order:
        yield "One trip: M multiplies, G is a global load, r and w read and write shared memory", order
