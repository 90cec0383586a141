"""The machines that kernels are generated for: a TOML file for each, in `data/` or in the user's own folder."""

import difflib
import functools
import os
import re
from fnmatch import fnmatchcase
from pathlib import Path

import tilewright
from tilewright.select.sites import best_target, product_name, target_name

from .files import TargetFileError, read_file, read_folder
from .target import CHOICES, GROUPS, Target

__all__ = [
    "CHOICES",
    "GROUPS",
    "Target",
    "TargetFileError",
    "UnknownTarget",
    "advice_for",
    "all_targets",
    "device_target",
    "find_target",
    "read_target",
    "target_groups",
]

_SHIPPED = Path(__file__).with_name("data")
_GPU_ARCHITECTURE = re.compile(r"(gfx|sm_)([0-9]{1,3}[0-9a-f])[af]?")


class UnknownTarget(tilewright.Error, ValueError):
    """A name that no data file has."""


def read_target(path: Path) -> Target:
    """The target that a data file describes; the file's stem is its name. Raises `TargetFileError`."""
    return read_file(path, _targets(""))


def all_targets() -> tuple[Target, ...]:
    """The shipped targets and those in the folder `TILEWRIGHT_TARGETS`, which replace any of the same name."""
    return tuple(_targets(os.environ.get("TILEWRIGHT_TARGETS", "")).values())


@functools.cache
def _targets(folder: str) -> dict[str, Target]:
    if not folder:
        return read_folder(_SHIPPED, {}, trusted=True)
    own = read_folder(Path(os.path.expanduser(folder)), _targets(""))  # noqa: PTH111 - Path's raises for `~typo`
    return dict(sorted((_targets("") | own).items()))


def target_groups() -> dict[str, list[Target]]:
    return {group: [each for each in all_targets() if group in each.groups] for group in GROUPS}


def device_target(architecture: str) -> Target | None:
    """The best target that a device of this architecture runs."""
    targets = {target.name: target for target in all_targets()}
    name = best_target([architecture], {name: target.devices for name, target in targets.items()})
    return targets[name] if name else None


def find_target(name: str) -> Target:
    """The target for a name, a product or a device's architecture. Groups, `cpu` and `native` are not for this."""
    plain, targets = target_name(name), all_targets()
    if found := next((target for target in targets if target.name == plain), None) or _by_alias(plain):
        return found
    names = [target.name for target in targets]
    if _GPU_ARCHITECTURE.fullmatch(plain):
        hint = f" Did you mean {_nearest(plain).name}? If not: {advice_for(plain)}"
    else:
        known = [*names, *GROUPS, *(alias for target in targets for alias in target.aliases)]
        hint = "".join(f" Did you mean {near}?" for near in difflib.get_close_matches(plain[:100], known, 1))
    raise UnknownTarget(f"unknown target {name!r:.60}; the targets are {', '.join(names)}.{hint}")


def _by_alias(name: str) -> Target | None:
    """A shipped target keeps its products, though a user's copy of its file lists them too."""
    product = product_name(name)
    for target in sorted(all_targets(), key=lambda each: each.name not in _targets("")):
        if product in map(product_name, (target.name, *target.aliases)):
            return target
    return device_target(name)


def advice_for(architecture: str) -> str:
    """How to get kernels for a GPU that has no target."""
    nearest = _nearest(architecture)
    where = f"{architecture}.toml in a folder that TILEWRIGHT_TARGETS names"
    file = _SHIPPED / f"{nearest.name}.toml"
    if _is_relative(architecture, nearest):
        return (
            f"{architecture} has no target. The nearest file of its architecture is {file}. "
            f'To add it, write base = "{nearest.name}" into {where}'
        )
    return (
        f"{architecture} has no target, and no file has its architecture. The nearest is {file}, "
        f"but its instructions may differ. To try, adapt a copy as {where}"
    )


def _is_relative(architecture: str, target: Target) -> bool:
    return any(fnmatchcase(architecture, pattern) for pattern in target.relatives)


def _nearest(architecture: str) -> Target:
    """Of the vendor's shipped targets: a relative, or else the closest in number."""

    def number(name: str) -> int:
        match = _GPU_ARCHITECTURE.fullmatch(name)
        return int(match[2], 16) if match else 0

    kind = "cuda" if architecture.startswith("sm_") else "hip"
    return min(
        (target for target in _targets("").values() if target.kind == kind),
        key=lambda each: (not _is_relative(architecture, each), abs(number(each.name) - number(architecture))),
    )
