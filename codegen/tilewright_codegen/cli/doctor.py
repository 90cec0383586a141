"""`tilewright doctor`: the compilers, drivers and devices found, and how to get the missing ones."""

import platform
from collections.abc import Callable
from typing import Any

import tilewright
from tilewright.devices import GPU_KINDS, Device, devices_of, driver_versions, native_targets

from .options import DEFAULT_LIBRARY, JsonOption, LibraryOption
from .output import print_json, print_table

_VENDORS = {"cpu": "CPU", "cuda": "NVIDIA", "hip": "AMD"}


def doctor(library: LibraryOption = DEFAULT_LIBRARY, as_json: JsonOption = False) -> None:
    """Reports the compilers, drivers and devices found, and how to get the missing ones."""
    from ..compile import Cache

    kinds = ("cpu", *GPU_KINDS)
    checks = [
        _check("tilewright", lambda: f"{tilewright.__version__}, on Python {platform.python_version()}"),
        *(_check(f"{_VENDORS[kind]} compiler", _compiler, kind) for kind in kinds),
        *(_check(f"{_VENDORS[kind]} devices", _devices, kind) for kind in kinds),
        _check("native targets", _native_targets),
        _check("compile cache", lambda: str(Cache.from_environment())),
        _check("library", lambda: repr(tilewright.load(library)).strip("<>")),
    ]
    if as_json:
        print_json(checks)
    else:
        rows = ([each["name"], "ok" if each["found"] else "missing", each["detail"]] for each in checks)
        print_table(["part", "state", "detail"], rows)


def _check(name: str, describe: Callable[..., str], *arguments: str) -> dict[str, Any]:
    try:
        return {"name": name, "found": True, "detail": describe(*arguments)}
    except tilewright.Error as error:
        return {"name": name, "found": False, "detail": str(error)}


def _compiler(kind: str) -> str:
    """Compiles an empty kernel, since a compiler that starts may still lack the back end."""
    from ..compile import Toolchain
    from ..targets import all_targets, find_target

    compiler = Toolchain().compiler(find_target({"cpu": "cpu-avx2", "cuda": "sm_80", "hip": "gfx942"}[kind]))
    version = compiler.version
    compiler.compile(f'extern "C" {"" if kind == "cpu" else "__attribute__((global))"} void probe() {{}}')
    return f"{version}, for {', '.join(target.name for target in all_targets() if target.kind == kind)}"


def _native_targets() -> str:
    from ..targets import device_target

    return ", ".join(dict.fromkeys(target.name for target in map(device_target, native_targets()) if target))


def _devices(kind: str) -> str:
    """A GPU that gets no kernels is not in order, though its driver is."""
    from ..targets import advice_for, device_target

    devices = devices_of(kind)
    if not devices:
        raise tilewright.DeviceError("the driver reports no device")
    found = "; ".join([*map(_describe, devices), *([driver_versions(kind)] if kind in GPU_KINDS else [])])
    architectures = dict.fromkeys(each.targets[0] for each in devices if kind in GPU_KINDS)
    if advice := [advice_for(each) for each in architectures if not device_target(each)]:
        raise tilewright.DeviceError(". ".join([found, *advice]))
    return found


def _describe(device: Device) -> str:
    return f"{device.name} ({', '.join(device.targets) or 'no target'}; {device.units} units)"
