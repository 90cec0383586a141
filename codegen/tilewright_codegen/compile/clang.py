"""Compiles for CPUs and AMD GPUs with clang and LLD: the pair inside the ziglang package, or the user's own."""

import functools
import io
import re
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import metadata, util
from pathlib import Path

from .barriers import CHECK_VERSION, check_barriers
from .binary import Binary, CompiledKernel, CompileError, Resources

# Kernels write their fused multiply-adds out, so that results never depend on an optimizer's choice.
_COMMON_FLAGS = ("-std=c++17", "-O3", "-ffp-contract=off", "-fno-math-errno", "-fno-strict-aliasing", "-fno-ident")
_CPU_FLAGS = ("-x", "c++", "-nostdinc", "-ffreestanding", "-fPIC", "-fno-exceptions", "-fno-stack-protector")
_HIP_FLAGS = ("-x", "hip", "--cuda-device-only", "-nogpulib", "-nogpuinc", "-mcode-object-version=5", "-fuse-cuid=none")


@dataclass(frozen=True)
class Clang:
    """The commands that start a clang and its linker."""

    compiler: tuple[str, ...]
    linker: tuple[str, ...]
    version: str

    def build(
        self, source: str, flags: Sequence[str], assembler_flags: Sequence[str], linker_flags: Sequence[str]
    ) -> tuple[bytes, str]:
        """A shared object and its assembly. Paths are relative, so that no folder's name reaches the output."""
        with tempfile.TemporaryDirectory(prefix="tilewright-") as name:
            folder = Path(name)
            (folder / "kernel.cpp").write_text(source, encoding="utf-8")
            run_tool([*self.compiler, *flags, "-S", "kernel.cpp", "-o", "kernel.s"], folder)
            run_tool([*self.compiler, *assembler_flags, "-c", "kernel.s", "-o", "kernel.o"], folder)
            run_tool([*self.linker, "-shared", *linker_flags, "kernel.o", "-o", "kernel.so"], folder)
            return (folder / "kernel.so").read_bytes(), (folder / "kernel.s").read_text(encoding="utf-8")

    def intermediate(self, source: str, flags: Sequence[str]) -> str:
        """The source as LLVM text."""
        with tempfile.TemporaryDirectory(prefix="tilewright-") as name:
            Path(name, "kernel.cpp").write_text(source, encoding="utf-8")
            return run_tool([*self.compiler, *flags, "-S", "-emit-llvm", "kernel.cpp", "-o", "-"], Path(name))


@functools.cache
def find_clang(command: str | None) -> Clang:
    """The clang that this command starts; with None, ziglang's."""
    if command:
        program = str(Path(command).absolute()) if "/" in command else command
        linker = run_tool([program, "-print-prog-name=ld.lld"]).strip()
        return Clang((program,), (linker,), run_tool([program, "--version"]).partition("\n")[0])
    package = util.find_spec("ziglang")
    if package is None or package.origin is None:
        raise CompileError("no compiler for CPUs and AMD GPUs: reinstall tilewright, or name a clang with --clang")
    zig = str(Path(package.origin).with_name("zig"))
    return Clang((zig, "clang"), (zig, "ld.lld"), f"clang of ziglang {metadata.version('ziglang')}")


def run_tool(command: Sequence[str], folder: Path | None = None) -> str:
    try:
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace", check=False)
    except OSError as error:
        raise CompileError(f"cannot run {command[0]}: {error.strerror}") from error
    if result.returncode:
        raise CompileError(f"{Path(command[0]).name} failed with status {result.returncode}:\n{result.stderr.rstrip()}")
    return result.stdout


@dataclass(frozen=True)
class CpuCompiler:
    clang: Clang
    flags: tuple[str, ...]
    imports: bool = False  # may leave symbols, such as libc's, for the loader to find

    @property
    def version(self) -> str:
        return self.clang.version

    @property
    def identity(self) -> str:
        return repr((self.version, _COMMON_FLAGS, _CPU_FLAGS, self.flags, self.imports))

    def compile(self, source: str) -> Binary:
        machine = [flag for flag in self.flags if flag.startswith(("--target=", "-march="))]
        linker_flags = [] if self.imports else ["--no-undefined"]
        data, assembly = self.clang.build(source, [*_CPU_FLAGS, *_COMMON_FLAGS, *self.flags], machine, linker_flags)
        kernel = CompiledKernel(_cpu_resources(assembly), arguments=None)
        return Binary(data, assembly, dict.fromkeys(re.findall(r"\.globl\s+(\w+)", assembly), kernel))


def _cpu_resources(assembly: str) -> Resources:
    """A shared object has no metadata, so count the vector registers named and the slots they spill to."""
    # Each pattern starts with plain text, which makes the search of a long file many times faster.
    registers = {*re.findall(r"%[xyz]mm(\d+)", assembly), *re.findall(r"v(?<!\wv)(\d+)\.", assembly)}
    spills = "\n".join(line for line in assembly.splitlines() if "Spill" in line)
    slots = dict(re.findall(r"%[xyz]mm\d+, (\S+)\s+# (\d+)-byte Spill", spills))
    slots.update(re.findall(r"\bq\d+, (\[.*?\])\s+// (\d+)-byte (?:Folded )?Spill", spills))
    return Resources(len(registers), spill_bytes=sum(map(int, slots.values())))


@dataclass(frozen=True)
class HipCompiler:
    clang: Clang
    flags: tuple[str, ...]
    architecture: str

    @property
    def version(self) -> str:
        return self.clang.version

    @property
    def identity(self) -> str:
        return repr((self.version, _COMMON_FLAGS, _HIP_FLAGS, self.flags, self.architecture, CHECK_VERSION))

    def compile(self, source: str) -> Binary:
        binary = self.unchecked(source)
        check_barriers(binary.assembly)
        return binary

    def unchecked(self, source: str) -> Binary:
        """For reading only: it must reach no library and no cache."""
        machine = ["--target=amdgcn-amd-amdhsa", f"-mcpu={self.architecture}", "-mcode-object-version=5"]
        flags = [*_HIP_FLAGS, *_COMMON_FLAGS, *self.flags]
        data, assembly = self.clang.build(source, flags, machine, ["--no-undefined"])
        return Binary(data, assembly, read_code_object(data))


def read_code_object(data: bytes) -> dict[str, CompiledKernel]:
    """The kernels that an AMD code object's metadata note describes."""
    import msgpack
    from elftools.elf.elffile import ELFFile
    from elftools.elf.sections import NoteSection

    sections = ELFFile(io.BytesIO(data)).iter_sections()
    notes = (note for section in sections if isinstance(section, NoteSection) for note in section.iter_notes())
    note = next(note for note in notes if note["n_name"] == "AMDGPU")
    kernels = {}
    for kernel in msgpack.unpackb(note["n_descdata"])["amdhsa.kernels"]:
        resources = Resources(
            registers=kernel[".vgpr_count"],
            shared_bytes=kernel[".group_segment_fixed_size"],
            spill_bytes=4 * (kernel.get(".vgpr_spill_count", 0) + kernel.get(".sgpr_spill_count", 0)),
            scratch_bytes=kernel[".private_segment_fixed_size"],
            scalar_registers=kernel[".sgpr_count"],
            accumulator_registers=kernel.get(".agpr_count", 0),
        )
        declared = (entry for entry in kernel.get(".args", ()) if not entry[".value_kind"].startswith("hidden"))
        kernels[kernel[".name"]] = CompiledKernel(resources, [[entry[".offset"], entry[".size"]] for entry in declared])
    return kernels
