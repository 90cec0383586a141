"""The manifest of a library that has no folder: selection works at once, and a binary is compiled when it is read."""

import functools
import hashlib
import json
from collections.abc import Callable, Mapping
from typing import Any

from tilewright.caching import without_collection
from tilewright.manifest import FILE_NAME, Manifest
from tilewright.manifest.reader import without_epilogue

from ..blueprint import Blueprint
from ..compile import Toolchain
from ..compile.cache import digest
from ..targets import find_target
from .compiling import compile_kernels
from .contents import Contents, promised_path
from .draft import Draft
from .order import Order, runs_the_code_on_disk
from .tables import shipped_tables


class UnbuiltManifest(Manifest):
    """`outline` holds the manifest and tables as `files`, and as `owners` an instance that launches each binary.

    A `key` is a digest of all that decides the sources.
    """

    def __init__(
        self, outline: dict[str, Any], blueprint: Callable[[str], Blueprint], toolchain: Toolchain, key: str = ""
    ) -> None:
        self._outline, self.blueprint, self.toolchain, self._key = outline, blueprint, toolchain, key
        super().__init__(toolchain.cache.folder)

    @classmethod
    def of_instances(cls, instances: Mapping[str, Blueprint], toolchain: Toolchain) -> "UnbuiltManifest":
        return cls(_outline(instances, {}), instances.__getitem__, toolchain)

    @classmethod
    def of_order(cls, order: Order, toolchain: Toolchain) -> "UnbuiltManifest":
        return cls.cached(order.fingerprint("outline"), lambda: order.instances, toolchain)

    @classmethod
    def cached(cls, key: str, derive: Callable[[], Mapping[str, Blueprint]], toolchain: Toolchain) -> "UnbuiltManifest":
        """Drafting hundreds of instances takes seconds, so the outline is kept in the cache."""
        instances = functools.cache(derive)
        outline = _kept(toolchain, key, lambda: json.dumps(_outline(instances(), shipped_tables(instances()))).encode())
        return cls(json.loads(outline), lambda name: instances()[name], toolchain, key)

    def may_have(self, instance: str) -> bool:
        """Instances with a formula, a weight, block scales or an fp8 output are made as needed, in other manifests."""
        marks = "_to_f8", ".weight=", ".scales="
        is_derived = without_epilogue(instance) != instance or any(mark in instance for mark in marks)
        return is_derived or all(each.epilogue or each.weight for each in self.instances)

    def digest(self, relative: str | None) -> str:
        return hashlib.sha256(self.read(relative)).hexdigest()

    def _parse(self) -> dict[str, Any]:
        document: dict[str, Any] = json.loads(self._text(FILE_NAME))
        return document

    def _text(self, relative: str) -> str:
        return str(self._outline["files"][relative])

    def _read_checked(self, relative: str | None) -> bytes:
        if relative in self.tables:
            return self._text(relative).encode()
        owner = self._outline["owners"][relative]
        if not self._key:
            return self._compiled(owner, relative)
        # The compiler's cache goes by source, and deriving and rendering that would be most of a warm start.
        compiler = self.toolchain.compiler(find_target(self.by_name[owner].target))
        key = digest(self._key, str(relative), compiler.identity)
        return _kept(self.toolchain, key, lambda: self._compiled(owner, relative))

    def _compiled(self, owner: str, relative: str | None) -> bytes:
        kernels = Draft({owner: self.blueprint(owner)}).kernels
        (key,) = (key for key in kernels if promised_path(key) == relative)
        return compile_kernels([kernels[key]], self.toolchain)[0][key].data


def _kept(toolchain: Toolchain, key: str, make: Callable[[], bytes]) -> bytes:
    """For a key that stands for the toolchain's code, and not for what that code made."""
    if (content := toolchain.cache.get(key)) is None:
        content = make()
        if runs_the_code_on_disk():
            toolchain.cache.put(key, content)
    return content


@without_collection()
def _outline(instances: Mapping[str, Blueprint], tables: Mapping[str, bytes]) -> dict[str, Any]:
    draft = Draft(instances)
    contents = Contents(draft, tables)
    contents.promise_binaries()
    return {
        "files": {path: content.decode() for path, content in contents.files().items()},
        "owners": {promised_path(key): kernel.owner for key, kernel in draft.kernels.items()},
    }
