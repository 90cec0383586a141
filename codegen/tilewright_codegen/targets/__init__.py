"""The machines that kernels are generated for: one TOML file in `data/` for each."""

import difflib
import functools
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import MappingProxyType
from typing import Literal

import tilewright
from tilewright.select.sites import target_name

__all__ = ["Target", "UnknownTarget", "all_targets", "find_target", "read_target", "target_groups"]

GROUPS = ("cdna", "rdna", "amd", "nvidia")


class UnknownTarget(tilewright.Error, ValueError):
    """A name that no data file has."""


@dataclass(frozen=True)
class Target:
    """One machine's limits and rates. A unit is what runs a block: a CU, WGP, SM or CPU thread."""

    name: str
    kind: Literal["cpu", "cuda", "hip"]
    model: str  # the product whose counts and rates these are
    units: int
    peak: Mapping[str, float] = field(hash=False)  # operations a second, for each input type
    bandwidth: float  # bytes a second, to main memory
    l2_bytes: int  # for a unit on a CPU; for all dies together on a GPU
    l3_bytes: int = 0
    aliases: tuple[str, ...] = ()
    bases: tuple[str, ...] = ()  # its base, that one's base, and so on
    flags: tuple[str, ...] = ()  # what selects this machine in its compiler
    atoms: tuple[str, ...] = ()  # names of its matrix instructions

    # GPUs
    wave_size: int = 1
    max_threads: int = 1  # in a block
    shared_bytes: int = 0  # the most for a block
    unit_shared_bytes: int = 0
    reserved_shared_bytes: int = 0  # what the system adds to each block's
    banks: int = 0  # of shared memory, 4 bytes each
    unit_registers: int = 0  # 32-bit vector registers, over all lanes and SIMDs
    max_registers: int = 0  # for a thread, accumulators included
    register_granule: int = 1  # a thread's registers are allocated in multiples of this
    simds: int = 1  # in a unit
    waves_per_simd: int = 1
    dependent_launch: bool = False  # whether a kernel may start before the one before it has ended
    inexact_sums: tuple[str, ...] = ()  # input types whose matrix instructions round even sums of small integers
    dies: int = 1  # that blocks are dealt to in turn, each with its own L2

    # CPUs
    vector_bytes: int = 0
    vector_registers: int = 0
    features: tuple[str, ...] = ()  # the /proc/cpuinfo flags that it needs

    @property
    def dtypes(self) -> tuple[str, ...]:
        """The input types that this target has."""
        return tuple(self.peak)

    @property
    def groups(self) -> tuple[str, ...]:
        """Follows from the hardware, so that a new file cannot forget to join."""
        if self.kind != "hip":
            return ("nvidia",) if self.kind == "cuda" else ()
        if self.wave_size == 32:
            return "rdna", "amd"
        return ("cdna", "amd") if any(atom.startswith("mfma") for atom in self.atoms) else ("amd",)

    @property
    def is_gpu(self) -> bool:
        return self.kind != "cpu"

    def simd_waves(self, registers: int) -> int:
        """How many waves fit on a SIMD when each thread has this many registers."""
        granules = -(-max(registers, 1) // self.register_granule)
        lane_registers = self.unit_registers // (self.simds * self.wave_size)
        return min(self.waves_per_simd, lane_registers // (granules * self.register_granule))

    def resident_blocks(self, threads: int, registers: int, shared_bytes: int) -> int:
        """How many blocks run on a unit at once."""
        blocks = self.simd_waves(registers) * self.simds // -(-threads // self.wave_size)
        if not shared_bytes:
            return blocks
        return min(blocks, self.unit_shared_bytes // (shared_bytes + self.reserved_shared_bytes))

    def __reduce__(self) -> tuple[object, tuple[str]]:
        return find_target, (self.name,)  # a read-only mapping does not pickle


def read_target(path: Path) -> Target:
    """The target that a data file describes; the file's stem is its name."""
    values = tomllib.loads(path.read_text(encoding="utf-8"))
    values.update({key: tuple(value) for key, value in values.items() if isinstance(value, list)})
    values["peak"] = MappingProxyType(values["peak"])
    return Target(name=path.stem, **values)


@functools.cache
def all_targets() -> tuple[Target, ...]:
    return tuple(map(read_target, sorted(Path(__file__).with_name("data").glob("*.toml"))))


def target_groups() -> dict[str, list[Target]]:
    return {group: [each for each in all_targets() if group in each.groups] for group in GROUPS}


def find_target(name: str) -> Target:
    """The target with this name or alias, whatever its features. `cpu` and `native` depend on a machine: not these."""
    plain = target_name(name)
    for target in all_targets():
        if plain in (target.name, *target.aliases):
            return target
    names = [target.name for target in all_targets()]
    siblings = [each for each in names if each[:-1] == plain[:-1]]
    nearest = difflib.get_close_matches(plain[:100], siblings or [*names, *GROUPS], 1)
    hint = "".join(f" Did you mean {near}?" for near in nearest)
    raise UnknownTarget(f"unknown target {name!r:.60}; the targets are {', '.join(names)}.{hint}")
