"""Names a library so that another process can open it, and keeps what a worker has opened."""

import functools
from dataclasses import dataclass
from pathlib import Path

import tilewright
from tilewright import DeviceError, Library
from tilewright.devices import Device

from ..targets import Target, all_targets

#: Workers compute references while others run kernels, so NumPy keeps to one thread.
QUIET_NUMPY = {"OPENBLAS_NUM_THREADS": "1"}


@dataclass(frozen=True)
class Source:
    """A library's folder, and whether its GPU kernels run in the emulator; or else specs to compile on demand."""

    path: Path | None
    emulate: bool = False
    specs: tuple[Path, ...] = ()
    target: str | None = None
    #: A tuning file, in place of `TILEWRIGHT_TUNING_DB`, and whether the library's own tables may choose.
    db: Path | None = None
    tables: bool = True

    @classmethod
    def of(cls, library: Library, target: str | None) -> "Source":
        from ..library.demand import OnDemandLibrary
        from ..spec.reader import spec_paths

        if isinstance(library, OnDemandLibrary):
            return cls(None, specs=tuple(spec_paths(library.specs)), target=target)
        return cls(library.manifest.folder)

    def open(self) -> Library:
        library = self._library()
        if not self.tables:
            library.manifest.tables = []
        library.use_tuning(self.db)
        return library

    def _library(self) -> Library:
        if self.path is None:
            from ..library import on_demand

            return on_demand(self.specs, targets=self.target or "native")
        if self.emulate:
            from ..emulator import emulate

            return emulate(self.path)
        return tilewright.load(self.path)


@functools.cache
def opened(source: Source) -> Library:
    """For workers, which end before a library is rebuilt."""
    return source.open()


def target_data(device: Device, name: str | None = None) -> Target:
    """The named target. Where a library has one that the toolchain lacks, another that the device runs stands in."""
    known = {target.name: target for target in all_targets()}
    for each in (name, *device.targets):
        if each in known:
            return known[each]
    raise DeviceError(f"this toolchain has no target for {device.name}; TILEWRIGHT_TARGETS names a folder of your own")
