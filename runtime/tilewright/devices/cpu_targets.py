"""Which CPU targets this machine runs, and what each of them needs. native/c/cpu.c has the same rules for C."""

import ctypes
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found]

_AVX512 = ("AVX512F", "AVX512BW", "AVX512CD", "AVX512DQ", "AVX512VL")
#: The best comes first. Capitals are NumPy's names, and the others are Linux's.
_FEATURES = {
    "cpu-amx": (*_AVX512, "avx512_vnni", "avx512_bf16", "amx_tile", "amx_int8", "amx_bf16"),
    "cpu-avx512-bf16": (*_AVX512, "avx512_vnni", "avx512_bf16"),
    "cpu-avx512-vnni": (*_AVX512, "avx512_vnni"),
    "cpu-avx512": _AVX512,
    "cpu-avx2": ("AVX2", "FMA3", "F16C"),
    "cpu-neon-dot": ("ASIMD", "asimddp", "i8mm", "bf16"),
    "cpu-neon": ("ASIMD",),
}
#: The same, for people.
NEEDS = {
    "cpu-amx": "an x86-64 CPU with AMX, and Linux 5.16 or later",
    "cpu-avx512-bf16": "an x86-64 CPU with AVX-512, VNNI and bf16",
    "cpu-avx512-vnni": "an x86-64 CPU with AVX-512 and VNNI",
    "cpu-avx512": "an x86-64 CPU with AVX-512",
    "cpu-avx2": "an x86-64 CPU with AVX2",
    "cpu-neon-dot": "a 64-bit Arm CPU with dot products, i8mm and bf16",
    "cpu-neon": "a 64-bit Arm CPU",
}
_ARCH_PRCTL, _REQUEST_PERMISSION, _TILE_DATA = 158, 0x1023, 18


def runnable_targets() -> tuple[str, ...]:
    """The best first. Linux must let a process use AMX, and where it refuses, the next target is the best."""
    found = targets_with(machine_features())
    return found[1:] if found[:1] == ("cpu-amx",) and not request_tiles() else found


def targets_with(features: Collection[str]) -> tuple[str, ...]:
    return tuple(name for name, needed in _FEATURES.items() if all(each in features for each in needed))


def machine_features() -> set[str]:
    """NumPy asks the CPU itself, which is right under an emulator too, but it does not know the later extensions."""
    features = {name for name, is_there in __cpu_features__.items() if is_there}
    with suppress(OSError), Path("/proc/cpuinfo").open(encoding="utf-8") as cpuinfo:
        lists = (re.match(r"(?:flags|Features)\s*:(.*)", line) for line in cpuinfo)
        features.update(next((found[1] for found in lists if found), "").split())
    return features


def request_tiles() -> bool:
    """The permission covers every thread of the process, and the children that it forks."""
    arguments = map(ctypes.c_long, (_ARCH_PRCTL, _REQUEST_PERMISSION, _TILE_DATA))
    return bool(ctypes.CDLL(None).syscall(*arguments) == 0)
