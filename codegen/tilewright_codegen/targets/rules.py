"""What a target file must hold for kernels to be derived from it."""

import difflib
import re
from collections.abc import Iterable, Mapping
from typing import Any, get_args, get_origin, get_type_hints

from tilewright.dtypes import OUTPUTS, TF32

from .atoms import all_atoms
from .target import CHOICES, GROUPS, Target

#: The type of each key. Any other table is kept as it is, under `Target.tables`.
FILE_KEYS: dict[str, Any] = {"base": str} | {
    key: kind for key, kind in get_type_hints(Target).items() if key not in ("name", "bases", "tables", "_")
}

_LARGEST_COUNT = 2**40
_MOST_LEVELS = 8
_POSITIVE = ("units", "bandwidth", "l2_bytes", "dies", "simds", "waves_per_simd", "register_granule")
_GPU_RANGES = {
    "units": (1, 65_536),
    "max_threads": (256, 1024),
    "shared_bytes": (16_384, 2**24),
    "max_registers": (64, 1024),
    "unit_registers": (16_384, 2**24),
}
_CHOICES: dict[str, dict[str, tuple[int, ...]]] = {
    "cpu": {"vector_bytes": (16, 32, 64), "vector_registers": (16, 32)},
    "cuda": {"wave_size": (32,), "banks": (32,)},
    "hip": {"wave_size": (32, 64), "banks": (32, 64)},
}


class Fault(Exception):
    """A message, and the key whose line it is about."""


def check_name(name: str) -> None:
    """A name goes into instance names, paths and generated source."""
    if not re.fullmatch(r"[a-z][a-z0-9_-]{0,39}", name):
        raise Fault("a file's name is its target's: a letter, then up to 39 letters, digits, _ or -. Rename the file.")
    if name in (*CHOICES, *GROUPS):
        raise Fault(f"{name} already stands for other targets. Name the file for its GPU, as in gfx1103.toml.")


def check_keys(values: Mapping[str, Any]) -> None:
    """Each key alone."""
    for key, value in values.items():
        if key in FILE_KEYS:
            _check_type(key, value)
        elif not isinstance(value, dict) or difflib.get_close_matches(key[:100].lower(), ["peak"], cutoff=0.75):
            raise Fault(f"unknown key {key!r:.60}. {_suggestion(key, FILE_KEYS)}", key)
        else:
            _check_table(value, _MOST_LEVELS)
    _check_peak(values.get("peak", {}))


def _check_table(table: Mapping[str, Any], levels: int) -> None:
    if not levels:
        raise Fault(f"tables may nest at most {_MOST_LEVELS} deep.")
    for value in table.values():
        if isinstance(value, dict):
            _check_table(value, levels - 1)


def _check_type(key: str, value: Any) -> None:
    kind = FILE_KEYS[key]
    if key == "kind":
        right, wanted = value in get_args(kind), '"cpu", "cuda" or "hip"'
    elif get_origin(kind) is Mapping:
        right, wanted = isinstance(value, dict), f"a table, [{key}]"
    elif get_origin(kind) is tuple:
        right = isinstance(value, list) and all(isinstance(each, str) and each.isprintable() for each in value)
        wanted = 'a list of names in quotes, as in ["a", "b"]'
    elif kind is int:
        right, wanted = type(value) is int and 0 <= value <= _LARGEST_COUNT, "a whole number, from 0 to 2^40"
    elif kind is float:
        right, wanted = _is_rate(value), "a number above 0, such as 1.5e12"
    else:
        right, wanted = type(value) is kind, "true or false" if kind is bool else "text in quotes"
    if not right:
        raise Fault(f"{key} has {value!r:.60}, where it needs {wanted}.", key)


def _check_peak(rates: Mapping[str, Any]) -> None:
    for dtype, rate in rates.items():
        if dtype in FILE_KEYS:
            raise Fault(f"{dtype} stands under [peak], which makes it part of that table. Move it above.", dtype)
        if dtype not in (*OUTPUTS, TF32):
            raise Fault(f"[peak] has the unknown type {dtype!r:.60}. {_suggestion(dtype, OUTPUTS)}", dtype)
        if not _is_rate(rate):
            raise Fault(f"{dtype} has {rate!r:.60}, where it needs operations a second, such as 50e12.", dtype)


def _is_rate(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 < value < 1e30


def _suggestion(word: str, choices: Iterable[str]) -> str:
    nearest = difflib.get_close_matches(word[:100].lower(), list(choices), 1)
    return f"Did you mean {nearest[0]}?" if nearest else f"The choices are {', '.join(choices)}."


def check_target(target: Target) -> None:
    """The keys together, with those of the base."""
    for key in _POSITIVE:
        if not getattr(target, key):
            raise Fault(f"{key} is 0; it must be above that.", key)
    if not target.peak:
        raise Fault("[peak] is empty; give the rate of each input type.", "peak")
    for key, choices in _CHOICES[target.kind].items():
        if getattr(target, key) not in choices:
            raise Fault(f"{key} must be {' or '.join(map(str, choices))}, not {getattr(target, key)}.", key)
    if target.is_gpu:
        _check_gpu(target)


def _check_gpu(target: Target) -> None:
    ranges = _GPU_RANGES | {"unit_shared_bytes": (target.shared_bytes + target.reserved_shared_bytes, 2**25)}
    for key, (least, most) in ranges.items():
        if not least <= getattr(target, key) <= most:
            raise Fault(f"{key} must be from {least:,} to {most:,}, not {getattr(target, key):,}.", key)
    if not re.fullmatch(r"gfx[0-9a-f]+" if target.kind == "hip" else r"sm_[0-9]+[af]?", target.architecture):
        message = f"{target.architecture!r:.60} is no architecture. Name the file for one, or give one in flags."
        raise Fault(message, "flags")
    if re.fullmatch(r"gfx[0-9a-f]+", target.name) and target.name not in target.devices:
        message = f"flags compile for {target.architecture}, whose code {target.name} cannot load. Remove this line."
        raise Fault(message, "flags")
    vendors = {name: atom for name, atom in all_atoms().items() if (atom.kind == "mma") == (target.kind == "cuda")}
    usable = [name for name, atom in vendors.items() if atom.lanes == target.wave_size]
    for name in target.atoms:
        if name not in usable:
            message = f"{name!r:.60} is no atom of this vendor for waves of {target.wave_size}."
            raise Fault(f"{message} {_suggestion(name, usable)}", "atoms")
