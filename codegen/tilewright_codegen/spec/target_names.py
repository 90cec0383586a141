"""Resolves target names, among them groups such as `amd`, and those that stand for a choice: `cpu`, `native`, `all`."""

import warnings
from collections.abc import Iterable, Sequence

from tilewright.devices import HOST, device_at, native_targets
from tilewright.errors import DeviceError, TilewrightWarning

from ..targets import CHOICES, Target, advice_for, all_targets, device_target, find_target, target_groups

TargetNames = str | Iterable[str] | None

_NOT = "not "


def canonical_target(name: str) -> str:
    return name.lower() if name.lower() in (*CHOICES, *target_groups()) else find_target(name).name


def canonical_entry(entry: str) -> str:
    """An entry under a spec's `targets`, which may also take targets out, as `not sm_90a` does."""
    name = entry.removeprefix(_NOT)
    return canonical_target(name) if name == entry else _NOT + canonical_target(name.strip())


def included_names(entries: Iterable[str]) -> list[str]:
    return [entry for entry in entries if not entry.startswith(_NOT)]


def target_names(targets: TargetNames) -> tuple[str, ...]:
    """The names that a caller gave. Each text may list several, with commas."""
    texts = [targets] if isinstance(targets, str) else targets or ()
    return tuple(canonical_target(name.strip()) for text in texts for name in str(text).split(","))


def resolve_targets(names: Iterable[str]) -> list[Target]:
    """The targets that the names mean on this machine."""
    entries = list(names)
    meant = {target for name in included_names(entries) for target in _meant(name)}
    return _without_excluded(sorted(meant, key=lambda target: target.name), entries)


def allowed_targets(names: Sequence[str]) -> list[Target]:
    """The targets that a spec with these names may be built for, on any machine."""
    included = included_names(names)
    return _without_excluded((each for each in all_targets() if any(_covers(name, each) for name in included)), names)


def _without_excluded(targets: Iterable[Target], entries: Sequence[str]) -> list[Target]:
    excluded = [entry.removeprefix(_NOT) for entry in entries if entry.startswith(_NOT)]
    return [target for target in targets if not any(_covers(name, target) for name in excluded)]


def _covers(name: str, target: Target) -> bool:
    """What a spec says of a base holds for each target built on it."""
    return name in ("native", "all", *target.lineage, *target.groups) or name == target.kind == "cpu"


def _meant(name: str) -> Sequence[Target]:
    if name == "all":
        return all_targets()
    if name == "native":
        return _native()
    if name != "cpu":
        return target_groups().get(name) or [find_target(name)]
    cpu = device_at(HOST)
    if not cpu.targets:
        raise DeviceError(f"this machine's {cpu.name} has neither AVX2 nor NEON; name a target")
    return [find_target(cpu.targets[0])]


def _native() -> list[Target]:
    found = {architecture: device_target(architecture) for architecture in native_targets()}
    for architecture in (architecture for architecture, target in found.items() if not target):
        message = f"this machine's {architecture} GPU gets no kernels: {advice_for(architecture)}"
        warnings.warn(message, TilewrightWarning, stacklevel=1)
    return [target for target in found.values() if target]
