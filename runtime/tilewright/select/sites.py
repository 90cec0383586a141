"""Works out which of a library's targets a request means, and on which device."""

import re
from collections.abc import Iterable, Mapping, Sequence

from ..devices import HOST, Device, Location, device_at, device_for, may_exist
from ..devices.cpu_targets import NEEDS
from ..errors import ArgumentError, DeviceError, UnservedError
from ..manifest import Manifest, TargetInfo
from .catalog import Hardware

_ALIASES = {"sm_90": "sm_90a"}


def target_name(text: object) -> str:
    """A target as manifests name it, or `cpu` or `native`. Features, as in `gfx942:xnack-`, are dropped."""
    name = str(text).lower().partition(":")[0]
    return _ALIASES.get(name, name)


def product_name(text: str) -> str:
    """Equal for the ways in which people write one product: `RTX 4090`, `rtx-4090` and `rtx4090`."""
    return re.sub(r"[\s_-]", "", text.lower())


def best_target(architectures: Iterable[str], devices: Mapping[str, Sequence[str]]) -> str | None:
    """For a device, given what runs each target: the target of its own name, or else the least general one."""
    for architecture in architectures:
        if architecture in devices.get(architecture, ()):
            return architecture
        if fitting := [name for name, runners in devices.items() if architecture in runners]:
            return min(fitting, key=lambda name: len(devices[name]))
    return None


class TargetFinder:
    """With a `stand_in`, such as an emulator, that device runs every GPU target, and is preferred to the CPU."""

    def __init__(self, manifest: Manifest, stand_in: Device | None) -> None:
        self._manifest = manifest
        self._targets: Mapping[str, TargetInfo] = manifest.targets
        self._runners = {name: info.devices or (name,) for name, info in self._targets.items()}
        self.stand_in = stand_in
        self._known: dict[object, Hardware] = {}

    def target(self, wanted: str | None) -> str:
        """By default: the CPU if the library runs on it, else the only target, else that of a GPU found."""
        name = target_name(wanted or "native")
        if name in self._targets:
            return name
        if name == "cpu":
            return self._best_for(device_at(HOST))
        if name != "native":
            if other := self._by_other_name(name):
                return other
            raise UnservedError(f"the library has no target {wanted!r}; it has {self._listed()}")
        if self.stand_in:
            return self._best_for(self.stand_in)
        if len(self._targets) == 1:
            return next(iter(self._targets))
        found = best_target(device_at(HOST).targets, self._runners) or self._best_here(self._targets)
        if not found:
            raise UnservedError(f"no device here runs any of the library's targets, {self._listed()}; name one")
        return found

    def instance_name(self, name: str, target: str | None = None) -> str:
        """The library's own name for an instance of a base: on this target or, if it lacks the base, on an heir."""
        owner = name.partition(".")[0]
        if target is None and owner not in self._targets and (heirs := self._heirs(owner)):
            target = self._best_here(heirs) or heirs[0]
        return self._manifest.name_on(target, name) if target else name

    def _by_other_name(self, name: str) -> str | None:
        """A product's target, one that runs on a device of this name, or an heir that a device here runs."""
        for target, info in self._targets.items():
            if product_name(name) in map(product_name, info.aliases):
                return target
        return best_target([name], self._runners) or self._best_here(self._heirs(name))

    def _heirs(self, base: str) -> list[str]:
        return [name for name, info in self._targets.items() if base in info.bases]

    def _best_here(self, targets: Iterable[str]) -> str | None:
        """Of these targets, the best for the first device that runs any."""
        runners = {name: self._runners[name] for name in targets}
        for target in runners:
            if device := self._device_if_any(target):
                return best_target(device.targets, runners) or target
        return None

    def device(self, target: str, ordinal: int | None = None) -> Device:
        kind = self._targets[target].kind
        if self.stand_in and kind != "cpu":
            return self.stand_in
        if ordinal is None:
            return device_for(target, kind, self._runners[target])
        return self._checked(device_at(Location(kind, ordinal)), target)

    def for_arrays(self, place: Location, wanted: str | None) -> tuple[Hardware, Device]:
        """Where a call runs. Arrays on a GPU run there; host arrays run on the CPU unless a target is wanted."""
        if wanted is None or target_name(wanted) == "native":
            device = self.stand_in if self.stand_in and place == HOST else device_at(place)
            target = self._best_for(device)
        else:
            target = self.target(wanted)
            device = self.device(target) if place == HOST else self._checked(device_at(place), target)
        return self.on(target, device), device

    def for_selection(self, wanted: str | None) -> Hardware:
        """Where a problem would run: on a device of the target if there is one, else on the target's usual model."""
        if wanted not in self._known:
            target = self.target(wanted)
            self._known[wanted] = self.on(target, self._device_if_any(target))
        return self._known[wanted]

    def on(self, target: str, device: Device | None) -> Hardware:
        info = self._targets[target]
        if device is None or device is self.stand_in:
            return Hardware(target, None, info.units, info.shared_limit)
        # The CPU's choice ignores the number of threads, since another instance might give other bits.
        return Hardware(target, device.name, info.units if info.kind == "cpu" else device.units, device.shared_limit)

    def _device_if_any(self, target: str) -> Device | None:
        try:
            return self.device(target) if self.stand_in or may_exist(self._targets[target].kind) else None
        except DeviceError:
            return None

    def _best_for(self, device: Device) -> str:
        runners = {name: (name,) for name in self._targets} if device is self.stand_in else self._runners
        if target := best_target(device.targets, runners):
            return target
        runs = ", ".join(device.targets) or "no target"
        advice = self._advice_for_cpu(device) if device.place == HOST else ""
        raise UnservedError(f"{device.name} runs {runs}, but the library has only {self._listed()}{advice}")

    def _advice_for_cpu(self, cpu: Device) -> str:
        least = next((name for name in reversed(NEEDS) if name in self._targets), None)
        if least is None:
            return "; to copy host arrays to a GPU, pass target="
        rebuild = f". For this CPU, build it with `--target {cpu.targets[0]}` too" if cpu.targets else ""
        return f"; {least} needs {NEEDS[least]}{rebuild}"

    def _checked(self, device: Device, target: str) -> Device:
        if not any(each in device.targets for each in self._runners[target]):
            raise ArgumentError(f"{device.place} is a {device.name}, which does not run {target}")
        return device

    def _listed(self) -> str:
        return ", ".join(self._targets) or "none"
