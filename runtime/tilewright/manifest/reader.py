"""Reads a library's manifest, and hands out its files checked against their hashes."""

import hashlib
import os
import re
import sys
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields
from typing import Any, TypeVar

from ..caching import cached_property, without_collection
from ..dtypes import IEEE
from ..errors import ArgumentTypeError, LibraryError, TilewrightWarning
from ..ops import OPERATIONS
from ..settings import user_path
from .text import LAZY_LISTS, AlteredError, in_full, parse_manifest

FORMAT = "tilewright-library"
VERSION = 2
FILE_NAME = "manifest.json"

Entry = TypeVar("Entry", "TargetInfo", "Instance")


@dataclass(frozen=True)
class TargetInfo:
    """What selection knows of a target when there is no device. `pool` is a CPU target's thread pool."""

    kind: str
    units: int
    shared_limit: int
    pool: str | None = None
    #: The architectures that run it. With none listed, it runs on a device that has its name among `Device.targets`.
    devices: Sequence[str] = field(default=(), hash=False)
    #: The targets whose instance names and tuning records apply to it too, the nearest first.
    bases: Sequence[str] = field(default=(), hash=False)
    aliases: Sequence[str] = field(default=(), hash=False)
    #: For weighing a fusion: `start_us` and `bytes_a_us` of a pointwise kernel, and under a family's name, its speed
    #: as a share of the vendor's library's.
    peer: Mapping[str, float] | None = field(default=None, hash=False)


@dataclass(frozen=True)
class Instance:
    """One kernel of a library, with its rules. Paths are relative to the library; `binary` is None until built."""

    name: str
    op: str
    target: str
    kernel: str
    dtype: str
    out_dtype: str
    layout: str
    specialization: str
    tile: dict[str, Any] = field(hash=False)
    source: str | None = field(repr=False)
    binary: str | None = field(repr=False)
    resources: dict[str, int] | None = field(hash=False, repr=False)
    recipe: int = field(compare=False, repr=False)
    constants: list[Any] = field(compare=False, repr=False)
    direction: str = "forward"
    repack: bool = False
    #: The problem line of the one problem that a static instance accepts.
    static: str | None = None
    #: The form that it has compiled in, if any, with the kind of each operand and any gating.
    epilogue: str | None = None
    operands: Sequence[str] = field(default=(), hash=False)
    gating: str | None = None
    #: The type of the codes that it reads, if its B is a quantised weight.
    weight: str | None = None
    #: With `tf32` it rounds its inputs, and takes only the problems that allow that.
    precision: str = IEEE

    @property
    def kind(self) -> tuple[str, ...]:
        """Its target, and the `kind` of the problems that it may take."""
        compiled = self.epilogue or "", self.gating or "", self.weight or ""
        return self.target, self.op, self.direction, self.dtype, self.out_dtype, *compiled

    @cached_property
    def named_constants(self) -> dict[str, Any]:
        """By the names that recipes read."""
        return {sys.intern(f"${index}"): constant for index, constant in enumerate(self.constants)}

    def to_json(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in self.__dataclass_fields__ if key not in ("recipe", "constants")}

    def __str__(self) -> str:
        return self.name


def without_epilogue(name: str) -> str:
    """The name of the instance that has the same tile and no formula."""
    return re.sub(r"\.epilogue=[^.]*", "", name)


class Manifest:
    """The parsed `manifest.json` of a library folder. `document` is all of it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not isinstance(path, str | os.PathLike):
            raise ArgumentTypeError(f"a library is named by its folder, not by {type(path).__name__}")
        given = user_path(path).resolve()
        self.folder = given.parent if given.name == FILE_NAME else given
        self.path = self.folder / FILE_NAME
        self._contents: dict[str | None, bytes] = {}
        with without_collection():
            self._index(self._parse())

    def _index(self, document: dict[str, Any]) -> None:
        self._document = document
        try:
            self.targets = {name: _record(TargetInfo, entry) for name, entry in document["targets"].items()}
            #: Each operation's record as the library was built with it. Format 1 has none, and no optional fields.
            self.operations: dict[str, dict[str, Any]] = dict(document.get("operations", {}))
            self.instances = [_record(Instance, entry) for entry in document["instances"] if entry["op"] in OPERATIONS]
            #: The operation of each instance that is for a later tilewright.
            self.unknown_instances: dict[str, str] = {}
            if len(self.instances) < len(document["instances"]):
                self._set_aside(document["instances"])
            self.files: dict[str, dict[str, Any]] = document["files"]
            self.tables: list[str] = document["tables"]
            #: The long lists of `document`, for reading a few entries without parsing the rest.
            self.entries = {key: _sequence(document[key]) for key in LAZY_LISTS}
            named = [each for instance in self.instances for each in (instance.source, instance.binary) if each]
            for relative in (*self.files, *self.tables, *named):
                if relative[:1] == "/" or "\\" in relative or (".." in relative and ".." in relative.split("/")):
                    raise LibraryError(f"{self.path}: the path {relative!r} leaves the library")
        except (KeyError, TypeError, AttributeError) as error:
            raise self.damaged(error) from None

    def _set_aside(self, entries: list[dict[str, Any]]) -> None:
        self.unknown_instances = {each["name"]: each["op"] for each in entries if each["op"] not in OPERATIONS}
        operations = ", ".join(sorted(set(self.unknown_instances.values())))
        message = f"{self.path} has instances of {operations}, which this tilewright does not know; upgrade to use them"
        if not self.instances:
            raise LibraryError(message)
        warnings.warn(message, TilewrightWarning, stacklevel=1)

    def may_have(self, instance: str) -> bool:
        """Whether a name that `by_name` lacks may still be one of this library's."""
        return instance in self.unknown_instances

    @cached_property
    def document(self) -> dict[str, Any]:
        return in_full(self._document)

    @cached_property
    def fingerprint(self) -> str:
        """Differs between libraries that may select differently."""
        whole = {"crc32": self._document["crc32"], "files": self.files} if "crc32" in self._document else self.document
        return hashlib.sha256(repr(whole).encode()).hexdigest()

    @cached_property
    def recipes(self) -> list[dict[str, Any]]:
        return list(self.entries["recipes"])

    @cached_property
    def shared(self) -> list[Any]:
        return list(self.entries["shared"])

    @cached_property
    def by_name(self) -> dict[str, Instance]:
        return {instance.name: instance for instance in self.instances}

    def name_on(self, target: str, name: str) -> str:
        """What a target calls an instance of one of its bases. Any other name stays as it is."""
        owner, _, rest = name.partition(".")
        return f"{target}.{rest}" if owner in self.targets[target].bases else name

    def damaged(self, error: Exception) -> LibraryError:
        return LibraryError(f"{self.path} is damaged ({type(error).__name__}: {error}); build the library again")

    def digest(self, relative: str | None) -> str:
        """The hash of a file that has been read: a key under which a device may keep what it loaded."""
        return str(self.files[relative or ""]["sha256"])

    def read(self, relative: str | None) -> bytes:
        """The content of one of the library's files, as it was built. It is read from the folder only once."""
        if relative not in self._contents:
            self._contents[relative] = self._read_checked(relative)
        return self._contents[relative]

    def _read_checked(self, relative: str | None) -> bytes:
        if not relative:
            raise LibraryError(f"{self.folder} has sources but no binaries: run `tilewright build`, not `generate`")
        path = self.folder / relative
        if relative not in self.files or not path.resolve().is_relative_to(self.folder):
            raise LibraryError(f"{self.path}: the path {relative!r} leaves the library or is not one of its files")
        advice = "if the library was rebuilt, load it again; otherwise build it again"
        try:
            content = path.read_bytes()
        except FileNotFoundError:
            raise LibraryError(f"{path} is missing; {advice}") from None
        except OSError as error:
            raise LibraryError(f"{path} cannot be read: {error.strerror}") from None
        entry = self.files[relative]
        if len(content) < entry["bytes"]:
            raise LibraryError(f"{path} is truncated to {len(content):,} of {entry['bytes']:,} bytes; {advice}")
        if hashlib.sha256(content).hexdigest() != entry["sha256"]:
            raise LibraryError(f"{path} was altered: its hash is not the manifest's; {advice}")
        return content

    def _parse(self) -> dict[str, Any]:
        try:
            document = parse_manifest(self.path.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            raise LibraryError(f"{self.path} is missing: there is no library there; run `tilewright build`") from None
        except OSError as error:
            raise LibraryError(f"{self.path} cannot be read: {error.strerror}") from None
        except AlteredError as error:
            document = self._altered(error)
        except (ValueError, RecursionError) as error:
            raise LibraryError(f"{self.path} is truncated or damaged ({error}); build the library again") from None
        return self._checked(document)

    def _altered(self, error: AlteredError) -> dict[str, Any]:
        self._index(self._checked(error.document))  # a fault that has a name says more than the checksum does
        raise LibraryError(
            f"{self.path} was altered: {error}. Build the library again; or, if the edit was made on purpose, run "
            f"`tilewright seal {self.folder}`"
        ) from None

    def _checked(self, document: Any) -> dict[str, Any]:
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise LibraryError(f"{self.path} is not the manifest of a tilewright library")
        if document.get("version") not in range(1, VERSION + 1):
            raise LibraryError(
                f"{self.path} has format version {document.get('version')!r}, newer than the {VERSION} that this "
                "tilewright reads; upgrade tilewright"
            )
        return document


_REQUIRED = {kind: {each.name for each in fields(kind) if each.default is MISSING} for kind in (TargetInfo, Instance)}


def _record(kind: type[Entry], entry: dict[str, Any]) -> Entry:
    """A key that a later release has added does no harm. A frozen class's own constructor would be most of `load`."""
    if not _REQUIRED[kind] <= entry.keys():
        raise KeyError(min(_REQUIRED[kind] - entry.keys()))
    record = object.__new__(kind)
    vars(record).update(entry)
    return record


def _sequence(value: Any) -> Sequence[Any]:
    return value if isinstance(value, Sequence) else list(value)
