"""Describes a bound call's launches to `compiled_calls.c`, whose structs these restate."""

import ctypes
from collections.abc import Callable, Sequence
from ctypes import POINTER, addressof, c_char_p, c_int32, c_int64, c_uint32, c_uint64, c_void_p, py_object
from functools import partial
from typing import NoReturn

import torch
from torch import Tensor

from ..devices import HOST
from ..devices.base import Entry, HasEntries
from ..launch.execution import Executable
from ..manifest.launches import Argument, ArgumentPacker, Launch
from .tensors import allocator

_MOST_TENSORS, _MOST_ARGUMENTS, _MOST_ARGUMENT_BYTES = 4, 512, 4096
#: The CPU's work of this length is not worth counting the threads for, nor giving up the interpreter's lock.
_BRIEF_US = 10
_MAP_AXES = {
    **dict.fromkeys(("dims", "strides"), c_uint64),
    **dict.fromkeys(("box", "element_strides"), c_uint32),
    **dict.fromkeys(("lower_corner", "upper_corner"), c_int32),
}
_MAP_NUMBERS = (
    *("rank", "data_type", "interleave", "swizzle", "l2_promotion", "oob_fill"),
    *("channels_per_pixel", "pixels_per_column"),
)


class _TensorMap(ctypes.Structure):
    _fields_ = (
        *((name, kind * 5) for name, kind in _MAP_AXES.items()),
        *((name, c_int32) for name in ("is_im2col", *_MAP_NUMBERS)),
    )


class _Address(ctypes.Structure):
    _fields_ = (("offset", c_int64), ("slot", c_int64), ("byte_offset", c_int64), ("map", POINTER(_TensorMap)))


class _Launch(ctypes.Structure):
    _fields_ = (
        *((name, c_void_p) for name in ("entry", "kernel")),
        *((name, c_int64) for name in ("blocks", "scratch_bytes", "threads")),
        *((name, c_void_p) for name in ("config", "context", "current_context", "encode_tiled", "encode_im2col")),
        *((name, c_void_p) for name in ("capture_info", "own_node")),
        ("arguments", c_char_p),
        ("offsets", POINTER(c_int64)),
        ("addresses", POINTER(_Address)),
        *((name, c_int64) for name in ("argument_bytes", "argument_count", "address_count")),
    )


class _Launches(ctypes.Structure):
    _fields_ = (
        ("launches", POINTER(_Launch)),
        ("count", c_int64),
        ("is_brief", c_int64),
        *((name, py_object) for name in ("workspace", "stream", "fail")),
    )


class _Binding(ctypes.Structure):
    _fields_ = (
        ("tensor_count", c_int64),
        ("spans", c_int64 * _MOST_TENSORS),
        ("launches", c_void_p),
        ("choose", py_object),
    )


class BoundLaunches:
    """C reads them at `address`, as long as this lives. `spans` are the bytes of each tensor, the output first."""

    def __init__(self, executable: Executable, spans: Sequence[int], device: torch.device) -> None:
        self._executable, self._tensor_count, self._device = executable, len(spans), device
        self._by_units: dict[int, _Launches] = {}
        self._is_brief = executable.device.place == HOST and executable.solution(1).estimate_us < _BRIEF_US
        launches = self._on(1) if self._is_brief else self._current()
        fixed = launches if self._is_brief or executable.is_settled else None
        self._binding = _Binding(len(spans), tuple(spans), fixed, self._current)
        self.address = addressof(self._binding)

    @staticmethod
    def can_describe(executable: Executable) -> bool:
        launches = executable.choice.solution.launches
        return isinstance(executable.device, HasEntries) and all(
            len(each.compact.signature.offsets) <= _MOST_ARGUMENTS
            and each.compact.signature.packing.size <= _MOST_ARGUMENT_BYTES
            for each in launches
        )

    def _current(self) -> int:
        """The number of CPU threads may change between calls. After a failure, Python tries the call, and says why."""
        try:
            return self._on(self._executable.device.units)
        except Exception:
            return 0

    def _on(self, units: int) -> int:
        return addressof(self._by_units.get(units) or self._by_units.setdefault(units, self._describe(units)))

    def _describe(self, units: int) -> _Launches:
        solution = self._executable.solution(units)
        entries = self._executable.entries(solution)
        pairs = zip(solution.launches, entries, strict=True)
        launches = (_Launch * len(entries))(*(self._launch(launch, entry, units) for launch, entry in pairs))
        size, place = solution.workspace_bytes, self._executable.device.place
        workspace: Callable[[], Tensor] | None = allocator((size,), (1,), torch.uint8, self._device) if size else None
        stream = None if place == HOST else partial(torch._C._cuda_getCurrentRawStream, place.ordinal)
        fail = partial(_fail, entries)  # it also keeps the entries, and so their configs, alive
        return _Launches(launches, len(entries), self._is_brief, workspace, stream, fail)

    def _launch(self, launch: Launch, entry: Entry, units: int) -> _Launch:
        content = ArgumentPacker(launch)((0,) * (self._tensor_count + 1))
        arguments, offsets = launch.compact, launch.compact.signature.offsets
        in_use = arguments.in_use(arguments.signature.pointers + arguments.signature.tensor_maps)
        waiting = [_address(arguments.record(each)) for each, _, _ in in_use]
        return _Launch(
            entry.function,
            entry.kernel,
            launch.grid[0],
            launch.shared_bytes,
            units,
            **entry.driver,
            arguments=content,
            offsets=(c_int64 * len(offsets))(*offsets),
            addresses=(_Address * len(waiting))(*waiting),
            argument_bytes=len(content),
            argument_count=len(offsets),
            address_count=len(waiting),
        )


def _fail(entries: Sequence[Entry], index: int, status: int) -> NoReturn:
    raise entries[index].failure(status)


CALLED_FROM_C: tuple[Callable[..., object], ...] = BoundLaunches._current, _fail


def _address(argument: Argument) -> _Address:
    address = _Address(argument.offset, argument.slot, argument.byte_offset)
    if argument.type == "tensor_map":
        inputs = {name: argument.value[name] for name in (*_MAP_AXES, *_MAP_NUMBERS) if name in argument.value}
        address.map = ctypes.pointer(_TensorMap(is_im2col=argument.value["mode"] == "im2col", **inputs))
    return address
