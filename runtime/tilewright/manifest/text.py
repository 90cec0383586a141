"""A manifest's JSON text: one entry to a line, so that it diffs well and a reader can put off parsing most of it."""

import io
import json
import zlib
from collections.abc import Sequence
from typing import Any

#: Most of a manifest's values are in these, and a process needs few of their entries.
LAZY_LISTS = ("recipes", "rules", "arguments", "shared")
_CHECKSUM = "crc32"


class _Lines(Sequence[Any]):
    """A list whose entries are parsed when they are first read."""

    def __init__(self, lines: list[bytes]) -> None:
        self._entries: list[Any] = lines

    def __len__(self) -> int:
        return len(self._entries)

    def __getitem__(self, index: Any) -> Any:
        entry = self._entries[index]
        if isinstance(entry, bytes):
            entry = self._entries[index] = json.loads(entry.rstrip(b",\n").decode())
        return entry


def manifest_bytes(document: dict[str, Any]) -> bytes:
    """A manifest as its file holds it. The last member is a checksum of the text before it."""
    body = _body(document)
    return body + _ending(body)


class AlteredError(Exception):
    """A manifest's values are not those that its checksum was made of."""

    def __init__(self, document: dict[str, Any]) -> None:
        super().__init__("its checksum fails")
        self.document = document


def parse_manifest(text: bytes) -> Any:
    """Only a text that is as it was written is parsed lazily, so that damage anywhere still shows at once."""
    body = memoryview(text)[: max(text.rfind(f'"{_CHECKSUM}"'.encode()), 0)]
    if text[len(body) :] != _ending(body):
        # Other indentation or line ends are no damage, so the checksum is tried on the standard text of the values.
        document = json.loads(text)
        if isinstance(document, dict) and _CHECKSUM in document and document[_CHECKSUM] != zlib.crc32(_body(document)):
            raise AlteredError(document)
        return document
    lines, later = io.BytesIO(text).readlines(), {}  # quicker than `split` or `splitlines`
    for key in LAZY_LISTS:
        if (opening := f'"{key}": [\n'.encode()) in lines:
            start = lines.index(opening) + 1
            entries = slice(start, lines.index(b"],\n", start))
            later[key] = _Lines(lines[entries])
            del lines[entries]
    return json.loads(b"".join(lines)) | later


def in_full(document: dict[str, Any]) -> dict[str, Any]:
    return {key: list(value) if isinstance(value, _Lines) else value for key, value in document.items()}


def _body(document: dict[str, Any]) -> bytes:
    members = (
        f"{json.dumps(key)}: {_one_entry_a_line(value)},\n" for key, value in document.items() if key != _CHECKSUM
    )
    return "".join(("{\n", *members)).encode()


def _ending(body: bytes | memoryview) -> bytes:
    return f'"{_CHECKSUM}": {zlib.crc32(body)}\n}}\n'.encode()


def _one_entry_a_line(value: Any) -> str:
    def compact(entry: Any) -> str:
        return json.dumps(entry, separators=(",", ":"), allow_nan=False)

    if value and isinstance(value, list):
        return "[\n" + ",\n".join(map(compact, value)) + "\n]"
    if value and isinstance(value, dict):
        return "{\n" + ",\n".join(f"{compact(key)}:{compact(entry)}" for key, entry in value.items()) + "\n}"
    return compact(value)
