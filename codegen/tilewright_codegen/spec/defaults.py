"""Gives each spec of a file the values that a `defaults` document before it holds."""

from collections.abc import Iterator, Sequence

from .document import Fields
from .errors import Mistake, SpecError, add_mistakes
from .schema import violations


def with_defaults(documents: Sequence[Fields], mistakes: list[Mistake]) -> Iterator[Fields]:
    """The specs among a file's documents. A value keeps its own line, so a faulty default is reported once."""
    defaults = Fields(documents[0].place)
    for document in documents:
        if "defaults" in document:
            defaults = _checked_defaults(document, mistakes)
        else:
            document.inherit(defaults)
            yield document
    if "defaults" in documents[-1]:
        add_mistakes(mistakes, [Mistake(documents[-1].place, "no spec follows these defaults. Put them first.")])


def _checked_defaults(document: Fields, mistakes: list[Mistake]) -> Fields:
    for key in document:
        if key not in ("defaults", "version"):
            message = f"{key:.60} stands beside defaults. Indent it under them, or start a spec with a line of ---."
            raise SpecError([Mistake(document.places[key], message)])
    found = (mistake for _, mistake in violations(document))
    defaults = document["defaults"]
    if not isinstance(defaults, Fields):
        raise SpecError(found)
    add_mistakes(mistakes, found)
    if "version" in document:
        defaults["version"], defaults.places["version"] = document["version"], document.places["version"]
    return defaults
