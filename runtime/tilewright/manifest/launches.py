"""A solution for one problem, as plain numbers: all that a host needs in order to launch it."""

import math
import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from ..caching import cached_property

FORMATS = {"i32": "i", "u32": "I", "i64": "q", "f32": "f", "pointer": "Q", "tensor_map": "128s"}


class Argument(NamedTuple):
    """A number with its `value`, or a pointer into a `buffer`. A tensor map's `value` holds the driver's inputs."""

    name: str
    offset: int
    type: str
    value: Any = None
    buffer: str | None = None
    byte_offset: int = 0
    #: The buffer's place among a call's addresses, or None for a null pointer.
    slot: int | None = None

    def to_json(self) -> dict[str, Any]:
        head = {"name": self.name, "offset": self.offset, "type": self.type}
        if self.type not in ("pointer", "tensor_map"):
            return {**head, "value": self.value if math.isfinite(self.value) else str(self.value)}
        return {**head, "buffer": self.buffer, "byte_offset": self.byte_offset, **(self.value or {})}


@dataclass(frozen=True)
class Launch:
    """One kernel launch. The grid counts blocks; `shared_bytes` is dynamic, and on the CPU each thread's scratch."""

    binary: str | None
    symbol: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    cluster: tuple[int, ...]
    attributes: dict[str, int]
    shared_bytes: int
    arguments: tuple[Argument, ...]

    def to_json(self) -> dict[str, Any]:
        shapes = {key: list(getattr(self, key)) for key in ("grid", "block", "cluster")}
        return {**vars(self), **shapes, "arguments": [argument.to_json() for argument in self.arguments]}


@dataclass(frozen=True)
class Solution:
    """The launches, in order, with the launch parameters that gave them and the model's estimate of their time.

    All but the parameters are worked out on first use, since selection alone does not need them.
    """

    parameters: dict[str, int]
    _estimate: Callable[[], float] = field(repr=False)
    _records: Callable[[], tuple[int, tuple[Launch, ...]]] = field(repr=False)

    @cached_property
    def estimate_us(self) -> float:
        return self._estimate()

    @property
    def workspace_bytes(self) -> int:
        return self._recorded[0]

    @property
    def launches(self) -> tuple[Launch, ...]:
        return self._recorded[1]

    @cached_property
    def _recorded(self) -> tuple[int, tuple[Launch, ...]]:
        return self._records()

    def to_json(self) -> dict[str, Any]:
        head = {key: getattr(self, key) for key in ("workspace_bytes", "parameters", "estimate_us")}
        return {**head, "launches": [launch.to_json() for launch in self.launches]}


class ArgumentPacker:
    """Lays a launch's arguments out as bytes, for any addresses. Tensor maps are left as zeros."""

    def __init__(self, launch: Launch) -> None:
        columns = [*zip(*launch.arguments, strict=True)] or [()] * len(Argument._fields)
        _, offsets, kinds, values, _, byte_offsets, slots = columns
        layout, pointers, maps = _layout(offsets, kinds)
        self._values: list[Any] = [*values]
        for index in pointers:
            self._values[index] = 0
        for index in maps:
            self._values[index] = b""
        self._pointers = [(index, slots[index], byte_offsets[index]) for index in pointers if slots[index] is not None]
        self._pack, self.size = layout.pack, layout.size

    def __call__(self, addresses: tuple[int, ...]) -> bytes:
        values = self._values.copy()
        for index, slot, byte_offset in self._pointers:
            values[index] = addresses[slot] + byte_offset
        return self._pack(*values)


@lru_cache(maxsize=1024)
def _layout(offsets: tuple[int, ...], kinds: tuple[str, ...]) -> tuple[struct.Struct, list[int], list[int]]:
    """How a kernel's arguments lie, and which are pointers and tensor maps."""
    layout = "="
    for offset, kind in zip(offsets, kinds, strict=True):
        layout += f"{offset - struct.calcsize(layout)}x{FORMATS[kind]}"
    pointers, maps = ([at for at, kind in enumerate(kinds) if kind == wanted] for wanted in ("pointer", "tensor_map"))
    return struct.Struct(layout), pointers, maps
