"""The kernel families, a folder each."""

import importlib
from functools import cache
from pathlib import Path

from tilewright.errors import ArgumentError

from ..contract import Family


@cache
def family_names() -> tuple[str, ...]:
    """The folders here that export a family. Their text is searched, so that naming them imports none."""
    packages = sorted(Path(__file__).parent.glob("*/__init__.py"))
    return tuple(path.parent.name for path in packages if "FAMILY" in path.read_text(encoding="utf-8"))


def find_family(name: str) -> Family:
    if name not in family_names():
        raise ArgumentError(f"unknown kernel family {name!r}; the families are {', '.join(family_names())}")
    family: Family = importlib.import_module(f"{__package__}.{name}").FAMILY
    return family
