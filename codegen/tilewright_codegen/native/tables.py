"""A library's tables while they are filled, and their text as C. `c/tables.h` says how their entries lie."""

import struct
from array import array
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tilewright.manifest.expressions import OPERATORS

NONE = 2**32 - 1
NODE_OPERATIONS = ("integer", "real", "text", "field", "real_field", "constant", "parameter", *OPERATORS)
#: The runtime keeps these on its stack.
LIMITS = {"MOST_PARAMETERS": 32, "MOST_LAUNCHES": 32, "MOST_ARGUMENTS": 512, "MOST_ARGUMENT_BYTES": 4096}
#: The tables that are printed, with the type of their entries. The longer ones are embedded as bytes.
ROW_TYPES = {
    "texts": "Text",
    "rules": "Rule",
    "parameters": "Parameter",
    "arguments": "ArgumentRecipe",
    "launches": "LaunchRecipe",
    "recipes": "Recipe",
    "instances": "Instance",
    "kinds": "Kind",
    "records": "Record",
    "tables": "Table",
    "targets": "Target",
}
_COUNTED = ("instances", "kinds", "tables", "targets")
_BINARY_ALIGNMENT = 64


class Span(NamedTuple):
    first: int
    length: int


@dataclass
class Distinct:
    """Numbers values as they first come."""

    places: dict[Hashable, int] = field(default_factory=dict)

    def __call__(self, value: Hashable) -> int:
        return self.places.setdefault(value, len(self.places))


class Tables:
    def __init__(self) -> None:
        self.text = Distinct()
        self.rows: dict[str, list[Any]] = {name: [] for name in ROW_TYPES}
        self._nodes = Distinct()
        self._lists, self._reals, self._binaries = array("I"), array("d"), bytearray()
        self._known: dict[Hashable, Any] = {}
        self._places_of_binaries: dict[str, tuple[int, int]] = {}
        self.node("integer")  # node 0 is a zero

    def node(self, operation: str, a: int = 0, b: int = 0, c: int = 0) -> int:
        return self._nodes((NODE_OPERATIONS.index(operation), a, b, c))

    def row(self, table: str, *members: Any) -> int:
        """Adds an entry, unless the table has an equal one."""
        if (table, members) not in self._known:
            self._known[table, members] = len(self.rows[table])
            self.rows[table].append(members)
        return int(self._known[table, members])

    def list(self, values: Iterable[int]) -> Span:
        return self._run(self._lists, array("I", values))

    def reals(self, values: Iterable[float]) -> Span:
        return self._run(self._reals, array("d", values))

    def texts(self, values: Iterable[str]) -> Span:
        return self.list(map(self.text, values))

    def _run(self, table: "array[Any]", values: "array[Any]") -> Span:
        key = table.typecode, values.tobytes()
        if key not in self._known:
            self._known[key] = Span(len(table), len(values))
            table.extend(values)
        span: Span = self._known[key]
        return span

    def embed(self, path: str, content: bytes) -> None:
        self._binaries += bytes(-len(self._binaries) % _BINARY_ALIGNMENT)
        self._places_of_binaries[path] = len(self._binaries), len(content)
        self._binaries += content

    def files(self, name: str, runtime_symbol: str) -> tuple[str, dict[str, bytes]]:
        """The C that defines `NAME_library`, after the runtime's headers, and the files that it embeds."""
        nodes = b"".join(struct.pack("<4I", *node) for node in self._nodes.places)  # type: ignore[misc]
        embedded = {
            "binaries": ("unsigned char", bytes(self._binaries)),
            "lists": ("uint32_t", self._lists.tobytes()),
            "reals": ("double", self._reals.tobytes()),
            "nodes": ("Node", nodes),
        }
        texts = [(text, *self._places_of_binaries.get(str(text), (0, 0))) for text in self.text.places]
        lines = [f'#define HIDDEN __attribute__((visibility("hidden")))\nextern HIDDEN const Runtime {runtime_symbol};']
        members = {"runtime": f"&{runtime_symbol}", "state": "&state", "node_count": str(len(self._nodes.places))}
        for table, (c_type, _) in embedded.items():
            symbol = members[table] = f"tw_{table}_of_{name}"
            start = f".pushsection .rodata\n.balign {_BINARY_ALIGNMENT}\n.globl {symbol}\n.hidden {symbol}\n{symbol}:\n"
            directives = f'{start}.incbin "{table}.bin"\n.popsection'
            lines.append(f"__asm__({c_text(directives)});\nextern HIDDEN const {c_type} {symbol}[];")
        for table, rows in (self.rows | {"texts": texts}).items():
            if rows:
                members[table] = table
                entries = ",\n".join(map(_initializer, rows))
                lines.append(f"static const {ROW_TYPES[table]} {table}[] = {{\n{entries}\n}};")
        members |= {f"{table.removesuffix('s')}_count": str(len(self.rows[table])) for table in _COUNTED}
        designated = ", ".join(f".{key} = {value}" for key, value in members.items())
        lines += [
            "static LibraryState state;",
            f"static const tw_library library = {{{designated}}};",
            f'__attribute__((visibility("default"))) const tw_library* {name}_library(void) {{ return &library; }}\n',
        ]
        return "\n".join(lines), {f"{table}.bin": content for table, (_, content) in embedded.items()}


def _initializer(value: Any) -> str:
    if isinstance(value, tuple):
        return f"{{{','.join(map(_initializer, value))}}}"
    return c_text(value) if isinstance(value, str) else str(int(value))


def c_text(text: str) -> str:
    """A string literal that stays text whatever it holds."""
    plain = (chr(byte) if 32 <= byte < 127 and byte not in b'"\\?' else f"\\{byte:03o}" for byte in text.encode())
    return f'"{"".join(plain)}"'
