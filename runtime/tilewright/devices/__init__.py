"""Finds the devices of this machine.

Each kind's module offers `device_count`, `current_ordinal` and `open_device`, and a GPU's also `versions`.
"""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from types import ModuleType

from ..errors import DeviceError
from .base import HOST, Device, Location

GPU_KINDS = ("cuda", "hip")
Place = Location  # its released name

__all__ = [
    "GPU_KINDS",
    "HOST",
    "Device",
    "Location",
    "Place",
    "device_at",
    "device_for",
    "devices_of",
    "driver_versions",
    "may_exist",
    "native_targets",
]

_DEVICE_FILES, _WSL_DEVICE_FILE = {"cuda": "/dev/nvidiactl", "hip": "/dev/kfd"}, "/dev/dxg"

_opened: dict[Location, Device] = {}


def _driver(kind: str) -> ModuleType:
    return import_module(f".{kind}", __package__)


def device_at(place: Location) -> Device:
    if place not in _opened:
        _opened.setdefault(place, _driver(place.kind).open_device(place.ordinal))
    return _opened[place]


def devices_of(kind: str) -> list[Device]:
    """The devices of a kind, the caller's current one first. Raises `DeviceError` where the driver is missing."""
    driver = _driver(kind)
    ordinals = range(driver.device_count())
    current = driver.current_ordinal() if ordinals else 0
    return [device_at(Location(kind, ordinal)) for ordinal in sorted(ordinals, key=lambda ordinal: ordinal != current)]


def device_for(target: str, kind: str, architectures: Sequence[str] = ()) -> Device:
    """A device of these architectures, or else of the target's name: the caller's current one if it is such."""
    devices = devices_of(kind)
    for device in devices:
        if any(each in device.targets for each in architectures or [target]):
            return device
    found = ", ".join(f"{each.name} ({', '.join(each.targets) or 'no target'})" for each in devices) or "none"
    raise DeviceError(f"no device here runs {target}; found: {found}. `tilewright doctor` says more")


def driver_versions(kind: str) -> str:
    """The versions of a GPU's driver and its binding, for people to read."""
    return str(_driver(kind).versions())


def may_exist(kind: str) -> bool:
    """A quick test, which saves loading a driver's binding on a machine that has no such device."""
    if kind == "cpu" or any(place.kind == kind for place in _opened):
        return True
    return Path(_DEVICE_FILES[kind]).exists() or Path(_WSL_DEVICE_FILE).exists()


def native_targets() -> list[str]:
    """The best target of this machine's CPU, and the architecture of each GPU found."""
    devices = [device_at(HOST)]
    for kind in GPU_KINDS:
        try:
            devices += devices_of(kind)
        except DeviceError:
            continue
    return list(dict.fromkeys(device.targets[0] for device in devices if device.targets))
