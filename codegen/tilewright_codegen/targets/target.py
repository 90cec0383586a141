"""The record of one machine's limits and rates."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from tilewright.dtypes import TF32
from tilewright.select.sites import target_name

CHOICES = ("native", "all", "cpu")  # names that stand for no one file
GROUPS = ("cdna", "rdna", "amd", "nvidia")
#: The flag that tells each GPU compiler which architecture to compile for.
ARCHITECTURE_FLAG = {"hip": "--offload-arch=", "cuda": "--gpu-architecture="}


@dataclass(frozen=True)
class Target:
    """One machine's limits and rates. A unit is what runs a block: a CU, WGP, SM or CPU thread."""

    name: str
    kind: Literal["cpu", "cuda", "hip"]
    model: str  # the product whose counts and rates these are
    units: int
    peak: Mapping[str, float] = field(hash=False)  # operations a second, for each input type, and for TF32
    bandwidth: float  # bytes a second, to main memory
    l2_bytes: int  # for a unit on a CPU; for all dies together on a GPU
    l3_bytes: int = 0
    aliases: tuple[str, ...] = ()  # other names, those of products among them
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

    # The fields above keep their places, for programs that give them by position.
    _: KW_ONLY
    bases: tuple[str, ...] = ()  # its base, that one's base, and so on
    tables: Mapping[str, Mapping[str, Any]] = field(default_factory=dict, hash=False)  # its file's, but for `peak`
    also_runs_on: tuple[str, ...] = ()  # architectures besides the one that it is compiled for
    relatives: tuple[str, ...] = ()  # patterns of the architectures whose own files should start from this one
    loads_to_shared: bool = False  # whether AMD's 16-byte loads straight to LDS and transposing LDS reads exist
    separate_accumulators: bool = False  # whether MFMA's sums have a second file of the same size to themselves
    buffer_format: int = 0  # AMD: the last word of a descriptor of raw bytes
    cp_async: bool = True  # NVIDIA: whether it copies to shared memory without registers
    packed_conversions: bool = True  # NVIDIA: whether `cvt` rounds to bf16, and to pairs of 16-bit floats

    @property
    def dtypes(self) -> tuple[str, ...]:
        """The input types that this target has."""
        return tuple(name for name in self.peak if name != TF32)

    @property
    def lineage(self) -> tuple[str, ...]:
        """The names whose specs, tuning records and instance names apply to it, its own first."""
        return self.name, *self.bases

    @property
    def architecture(self) -> str:
        """What a GPU target is compiled for; a CPU target's name."""
        prefix = ARCHITECTURE_FLAG.get(self.kind)
        named = [flag.removeprefix(prefix) for flag in self.flags if prefix and flag.startswith(prefix)]
        return target_name(named[-1]) if named else self.name

    @property
    def devices(self) -> tuple[str, ...]:
        """The architectures of the devices that run its binaries."""
        return tuple(dict.fromkeys([self.architecture, *map(target_name, self.also_runs_on)]))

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

    @property
    def unit_lanes(self) -> int:
        """The lanes that a unit issues for in a cycle. A SIMD takes four cycles for a wave of 64."""
        return self.simds * (32 if self.wave_size == 32 else 16)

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
        from . import find_target

        return find_target, (self.name,)  # a read-only mapping does not pickle
