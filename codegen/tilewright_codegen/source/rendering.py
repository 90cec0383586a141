"""Render a kernel template into one self-contained, tidy source file."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import jinja2

from tilewright.problems import ACTIVATIONS

from ..targets import find_target
from .formatting import strip_comments, tidy

_PACKAGE = Path(__file__).parents[1]
_PRELUDE_MARK = "@prelude@"
_PRELUDE_FILES = tuple(f"source/prelude/{name}.j2" for name in ("types", "conversions", "functions"))
_PIECE_HEADER = re.compile(r"^//\? (.*)\n", re.MULTILINE)
_NAME = re.compile(r"[A-Za-z_]\w*")


def render(template: str, target: str, /, **context: object) -> str:
    """Render `template`, a path under `kernels/`, `targets/` or the package, for the target of that name.

    The template's `{{ prelude }}` becomes the shared definitions that the rest of it uses, and
    `dialect` is "cpu", "hip" or "cuda".
    """
    machine = find_target(target)
    dialect = machine.kind
    body = _fill(template, **{"prelude": _PRELUDE_MARK, "dialect": dialect, **context})
    return tidy(body.replace(_PRELUDE_MARK, prelude_for(body, dialect, machine.packed_conversions)))


@dataclass(frozen=True)
class Fragment:
    """A template that takes the dialect of whichever template prints it."""

    template: str
    context: Mapping[str, object]


@jinja2.pass_context
def _printed(outer: jinja2.runtime.Context, value: object) -> object:
    if isinstance(value, Fragment):
        return _fill(value.template, dialect=outer["dialect"], **value.context)
    return value


_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.FileSystemLoader([_PACKAGE / "kernels", _PACKAGE / "targets", _PACKAGE]),
    undefined=jinja2.StrictUndefined,
    finalize=_printed,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)


def _fill(template: str, /, **context: object) -> str:
    return _ENVIRONMENT.get_template(template).render(context)


@dataclass(frozen=True)
class _Piece:
    """One shared definition. In its file, a line `//? name...` precedes it."""

    wanted_by: frozenset[str]  # It is emitted when the source holds all of these names.
    uses: frozenset[str]
    text: str


def _names(source: str) -> frozenset[str]:
    return frozenset(_NAME.findall(strip_comments(source)))


@functools.cache
def _pieces(dialect: str, packed_conversions: bool) -> tuple[_Piece, ...]:
    files = _PRELUDE_FILES if dialect == "cpu" else (*_PRELUDE_FILES, f"primitives/{dialect}.j2", "primitives/bits.j2")
    context = {"dialect": dialect, "packed_conversions": packed_conversions, "activations": ACTIVATIONS}
    text = "".join(_fill(file, **context) + "\n" for file in files)
    _, *parts = _PIECE_HEADER.split(text)
    return tuple(
        _Piece(frozenset(header.split()), _names(code), code)
        for header, code in zip(parts[::2], parts[1::2], strict=True)
    )


def prelude_for(body: str, dialect: str, packed_conversions: bool = True) -> str:
    """The shared definitions that `body` uses, and those that they use."""
    pieces = _pieces(dialect, packed_conversions)
    names = _names(body)
    while True:
        wanted = [piece for piece in pieces if piece.wanted_by <= names]
        closure = names.union(*(piece.uses for piece in wanted))
        if closure == names:
            return "".join(piece.text for piece in wanted)
        names = closure
