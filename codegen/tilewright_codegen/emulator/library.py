"""A library whose GPU targets run in the emulator."""

import os
from collections.abc import Mapping

from tilewright.devices import Device
from tilewright.library import Library, load
from tilewright.manifest import Instance, Manifest
from tilewright.select.sites import TargetFinder

from ..targets import find_target
from .assembly import replace_assembly
from .device import EmulatedDevice
from .faults import NotEmulated


class _EmulatedTargets(TargetFinder):
    """Each GPU target has a device of its own, with that target's units and limits."""

    def __init__(self, manifest: Manifest, devices: Mapping[str, Device]) -> None:
        super().__init__(manifest, next(iter(devices.values())))
        self._devices = devices

    def device(self, target: str, ordinal: int | None = None) -> Device:
        return self._devices.get(target) or super().device(target, ordinal)


def emulate(
    library: str | os.PathLike[str] | Library | None = None, *, db: str | os.PathLike[str] | None = None
) -> Library:
    """Opens a library, built or only generated, so that its GPU kernels run on the host and on host arrays.

    A call without `target=` takes the first GPU target. Families that are not emulated, such as `hopper`, are left out.
    """
    manifest = Manifest(library.manifest.folder) if isinstance(library, Library) else load(library).manifest
    devices = {name: EmulatedDevice(find_target(name)) for name, info in manifest.targets.items() if info.kind != "cpu"}
    if not devices:
        raise NotEmulated(f"{manifest.folder} has no GPU target to emulate; build it with one, as in --target gfx942")
    examples = {(each.target, each.kernel): each for each in manifest.instances if each.target in devices}
    left_out = {family for family, example in examples.items() if not _is_emulated(manifest, example)}
    manifest.instances = [each for each in manifest.instances if (each.target, each.kernel) not in left_out]
    emulated = Library(manifest, db=db)
    emulated.sites = _EmulatedTargets(manifest, devices)
    return emulated


def _is_emulated(manifest: Manifest, instance: Instance) -> bool:
    if instance.source is None:
        raise NotEmulated(f"{manifest.folder} has no sources to emulate; use the folder that `tilewright build` wrote")
    try:
        replace_assembly(manifest.read(instance.source).decode())
    except NotEmulated:
        return False
    return True
