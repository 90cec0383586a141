"""Works out which of a library's targets a request means, and on which device."""

from ..devices import HOST, Device, Place, device_at, device_for, may_exist
from ..errors import ArgumentError, DeviceError, UnservedError
from ..manifest import Manifest
from .catalog import Site

_ALIASES = {"sm_90": "sm_90a"}


def target_name(text: object) -> str:
    """A target as manifests name it, or `cpu` or `native`. Features, as in `gfx942:xnack-`, are dropped."""
    name = str(text).lower().partition(":")[0]
    return _ALIASES.get(name, name)


class Sites:
    """With a `stand_in`, such as an emulator, that device runs every GPU target, and is preferred to the CPU."""

    def __init__(self, manifest: Manifest, stand_in: Device | None) -> None:
        self._targets = manifest.targets
        self._stand_in = stand_in
        self._known: dict[object, Site] = {}

    def target(self, wanted: str | None) -> str:
        """By default: the CPU if the library runs on it, else the only target, else that of a GPU found."""
        name = target_name(wanted or "native")
        if name in self._targets:
            return name
        if name == "cpu":
            return self._best_for(device_at(HOST))
        if name != "native":
            raise UnservedError(f"the library has no target {wanted!r}; it has {self._listed()}")
        if self._stand_in:
            return self._best_for(self._stand_in)
        usable = [each for each in device_at(HOST).targets if each in self._targets]
        if not usable and len(self._targets) > 1:
            usable = [each for each in self._targets if self._device_if_any(each)]
        if not usable and len(self._targets) != 1:
            raise UnservedError(f"no device here runs any of the library's targets, {self._listed()}; name one")
        return (usable or list(self._targets))[0]

    def device(self, target: str, ordinal: int | None = None) -> Device:
        kind = self._targets[target].kind
        if self._stand_in and kind != "cpu":
            return self._stand_in
        return device_for(target, kind) if ordinal is None else self._checked(device_at(Place(kind, ordinal)), target)

    def for_arrays(self, place: Place, wanted: str | None) -> tuple[Site, Device]:
        """Where a call runs. Arrays on a GPU run there; host arrays run on the CPU unless a target is wanted."""
        if wanted is None or target_name(wanted) == "native":
            device = self._stand_in if self._stand_in and place == HOST else device_at(place)
            target = self._best_for(device)
        else:
            target = self.target(wanted)
            device = self.device(target) if place == HOST else self._checked(device_at(place), target)
        return self.on(target, device), device

    def for_selection(self, wanted: str | None) -> Site:
        """Where a problem would run: on a device of the target if there is one, else on the target's usual model."""
        if wanted not in self._known:
            target = self.target(wanted)
            self._known[wanted] = self.on(target, self._device_if_any(target))
        return self._known[wanted]

    def on(self, target: str, device: Device | None) -> Site:
        info = self._targets[target]
        if device is None or device is self._stand_in:
            return Site(target, None, info.units, info.shared_limit)
        # The CPU's choice ignores the number of threads, since another instance might give other bits.
        return Site(target, device.name, info.units if info.kind == "cpu" else device.units, device.shared_limit)

    def _device_if_any(self, target: str) -> Device | None:
        try:
            return self.device(target) if self._stand_in or may_exist(self._targets[target].kind) else None
        except DeviceError:
            return None

    def _best_for(self, device: Device) -> str:
        for target in device.targets:
            if target in self._targets:
                return target
        runs = ", ".join(device.targets) or "no target"
        advice = "; to copy host arrays to a GPU, pass target=" if device.place == HOST else ""
        raise UnservedError(f"{device.name} runs {runs}, but the library has only {self._listed()}{advice}")

    def _checked(self, device: Device, target: str) -> Device:
        if target not in device.targets:
            raise ArgumentError(f"{device.place} is a {device.name}, which does not run {target}")
        return device

    def _listed(self) -> str:
        return ", ".join(self._targets) or "none"
