"""Runs a chosen solution on a device, given addresses."""

from dataclasses import replace

from ..devices import HOST, Device
from ..devices.base import Entry, HasEntries, Launcher, Scratch
from ..errors import UnservedError
from ..manifest.launches import Solution
from ..manifest.recipes import Refusal, call_buffers
from ..select.catalog import Catalog
from ..select.selector import Choice
from ..settings import MOST_THREADS


class Executable:
    """A choice loaded on a device."""

    def __init__(self, catalog: Catalog, choice: Choice, device: Device) -> None:
        self.choice = choice
        self.device = device
        self.buffers = call_buffers(choice.query.problem)
        self._catalog = catalog
        self._loaded: dict[int, tuple[list[Launcher], int]] = {}
        loaded = self._load(device.units)
        # Counting the CPU's threads is a system call, which a problem too small to share can do without.
        self._settled = loaded if device.place != HOST or self._is_serial() else None

    def __call__(self, addresses: tuple[int, ...], stream: int, scratch: Scratch | None = None) -> None:
        """Enqueues every launch. `addresses` are those of `buffers`."""
        launchers, workspace_bytes = self._settled or self._load(self.device.units)
        if not workspace_bytes:
            for launcher in launchers:
                launcher(addresses, stream)
            return
        owner, workspace = (
            scratch(workspace_bytes) if scratch else (None, self.device.allocate(workspace_bytes, stream))
        )
        try:
            addresses += (workspace,)
            for launcher in launchers:
                launcher(addresses, stream)
        finally:
            if owner is None:
                self.device.free(workspace, stream)

    def launcher(self, scratch: Scratch | None) -> Launcher:
        """The quickest way to call this. Most solutions are one launch with no workspace, and need nothing more."""
        if self._settled and len(self._settled[0]) == 1 and not self._settled[1]:
            return self._settled[0][0]
        return lambda addresses, stream: self(addresses, stream, scratch)

    @property
    def is_settled(self) -> bool:
        """Whether the launches are the same for any number of CPU threads."""
        return self._settled is not None

    def entries(self, solution: Solution) -> list[Entry]:
        """The launches for C code to make, on a device that has entries."""
        assert isinstance(self.device, HasEntries)
        manifest, target = self._catalog.manifest, self.choice.instance.target
        return [self.device.entry(manifest, target, launch) for launch in solution.launches]

    def _is_serial(self) -> bool:
        launches = self.choice.solution.launches
        if any(launch.grid[0] > 1 for launch in launches):
            return False
        return self.solution(MOST_THREADS).launches == launches

    def _load(self, units: int) -> tuple[list[Launcher], int]:
        if units not in self._loaded:
            solution, manifest, target = self.solution(units), self._catalog.manifest, self.choice.instance.target
            launchers = [self.device.launcher(manifest, target, launch) for launch in solution.launches]
            self._loaded[units] = launchers, solution.workspace_bytes
        return self._loaded[units]

    def solution(self, units: int) -> Solution:
        """The number of CPU threads may change between calls. It shapes the grids, and never the choice."""
        instance, solution, query = self.choice.instance, self.choice.solution, self.choice.query
        if units == query.hardware.units:
            return solution
        here = replace(query, hardware=query.hardware._replace(units=units))
        try:
            return self._catalog.solve(instance, here, solution.parameters)
        except Refusal as refusal:
            raise UnservedError(f"{instance.name} does not run on {units} units: {refusal}") from None
