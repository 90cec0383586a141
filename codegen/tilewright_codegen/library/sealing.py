"""Gives a manifest that was edited on purpose a new checksum."""

from pathlib import Path
from typing import Any

from tilewright.errors import LibraryError
from tilewright.library import PathLike
from tilewright.manifest import Manifest, manifest_bytes
from tilewright.manifest.text import AlteredError

from ..compile.cache import write_atomically


class _EditedManifest(Manifest):
    def _altered(self, error: AlteredError) -> dict[str, Any]:
        return error.document


def seal(library: PathLike) -> Path:
    """Rewrites a library's manifest with the same values and their checksum, unless it has another fault too."""
    manifest = _EditedManifest(library)
    try:
        content = manifest_bytes(manifest.document)
    except ValueError as error:
        raise LibraryError(f"{manifest.path} cannot be sealed: {error}") from None
    write_atomically(manifest.path, content)
    return manifest.path
