"""Compiles and links C for Linux: with the clang, LLD and glibc headers of the ziglang package, or the user's own."""

import platform
import shlex
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from tilewright import ArgumentError

from ..compile.binary import CompileError
from ..compile.cache import Cache, digest
from ..compile.clang import find_clang, run_tool

ARCHITECTURES = ("x86_64", "aarch64")
#: The parts of the C library that the runtime uses. Since glibc 2.34, only the first is apart from libc itself.
SYSTEM_LIBRARIES = {"m": "libm.so.6", "dl": "libdl.so.2", "pthread": "libpthread.so.0", "c": "libc.so.6"}

_FLAGS = ("-std=gnu11", "-O2", "-fPIC", "-fvisibility=hidden", "-ffp-contract=off", "-fno-math-errno", "-fno-ident")
# `floor` is one instruction with SSE4.1, and a ranking has thousands.
_MACHINE_FLAGS = {"x86_64": ("-msse4.1",), "aarch64": ("-mno-outline-atomics",)}
_HEADER_FOLDERS = {"x86_64": "x86", "aarch64": "aarch64"}
# The runtime leaves handlers with the C library, for threads that end and for forks, so it must stay loaded.
_LINKER_FLAGS = ("-z", "nodelete", "-z", "noexecstack", "-z", "relro")


@dataclass(frozen=True)
class CCompiler:
    """`linker` is LLD, or empty where the compiler links."""

    command: tuple[str, ...]
    linker: tuple[str, ...]
    archiver: tuple[str, ...]
    version: str

    def compile(self, folder: Path, name: str, source: str, cache: Cache | None = None) -> str:
        """Gives the object's name. Paths are relative, so that no folder's name reaches the output."""
        key, made = digest("object 1", self.version, *self.command, source), f"{name}.o"
        if cache and (kept := cache.get(key)):
            (folder / made).write_bytes(kept)
            return made
        (folder / f"{name}.c").write_text(source, encoding="utf-8")
        run_tool([*self.command, "-c", f"{name}.c", "-o", made], folder)
        if cache:
            cache.put(key, (folder / made).read_bytes())
        return made

    def shared_library(self, folder: Path, objects: Sequence[str], name: str) -> bytes:
        if self.linker:
            # Empty libraries of the right names say what is needed. Unlike `zig cc`, this builds nothing at first use.
            empty = self.compile(folder, "empty", "")
            for needed in SYSTEM_LIBRARIES.values():
                run_tool([*self.linker, "-shared", "-soname", needed, empty, "-o", needed], folder)
            flags = "--eh-frame-hdr", "-soname", name, *_LINKER_FLAGS, *SYSTEM_LIBRARIES.values()
            run_tool([*self.linker, "-shared", *objects, *flags, "-o", "linked"], folder)
        else:
            flags = f"-Wl,-soname,{name},{','.join(_LINKER_FLAGS)}", *(f"-l{each}" for each in SYSTEM_LIBRARIES)
            run_tool([*self.command, "-shared", *objects, *flags, "-o", "linked"], folder)
        return (folder / "linked").read_bytes()

    def static_library(self, folder: Path, objects: Sequence[str]) -> bytes:
        run_tool([*self.archiver, "rcsD", "archive", *objects], folder)
        return (folder / "archive").read_bytes()


def find_c_compiler(command: str | None, architecture: str) -> CCompiler:
    """The one that this command starts, with any flags that it has; with None, ziglang's."""
    flags = *_FLAGS, *_MACHINE_FLAGS[architecture]
    if command is not None:
        return _users_compiler(command, architecture, flags)
    try:
        clang = find_clang(None)
    except CompileError:
        raise CompileError("there is no C compiler: reinstall tilewright, or name one with --cc") from None
    zig, family = clang.compiler[0], _HEADER_FOLDERS[architecture]
    headers = f"{family}-linux-gnu", "generic-glibc", f"{family}-linux-any", "any-linux-any"
    folders = "include", *(f"libc/include/{each}" for each in headers)
    includes = (f"-isystem{Path(zig).with_name('lib') / each}" for each in folders)
    system = f"--target={architecture}-linux-gnu", "-nostdinc", "-D__GLIBC_MINOR__=17", "-fno-stack-protector"
    return CCompiler((*clang.compiler, *flags, *system, *includes), clang.linker, (zig, "ar"), clang.version)


def compile_for_this_process(source: str) -> bytes:
    """A shared object whose undefined symbols, such as Python's own, the loader finds in the process."""
    if platform.machine() not in ARCHITECTURES:
        raise CompileError(f"there is no C compiler for {platform.machine()}")
    command = None if find_spec("ziglang") else "cc"  # a GPU's kernels need no ziglang, so it may be absent
    compiler, cache = find_c_compiler(command, platform.machine()), Cache.from_environment()
    key = digest("shared object 1", compiler.version, *compiler.command, source)
    if kept := cache.get(key):
        return kept
    with tempfile.TemporaryDirectory(prefix="tilewright-") as scratch:
        folder = Path(scratch)
        linker = compiler.linker or compiler.command
        run_tool([*linker, "-shared", compiler.compile(folder, "code", source), "-o", "linked"], folder)
        cache.put(key, made := (folder / "linked").read_bytes())
    return made


def _users_compiler(command: str, architecture: str, flags: Sequence[str]) -> CCompiler:
    try:
        program, *own_flags = [command] if shutil.which(command) else shlex.split(command)
    except ValueError:
        raise ArgumentError(f"--cc takes a command such as gcc, not {command!r}") from None
    program = str(Path(program).absolute()) if "/" in program else program
    machine = run_tool([program, *own_flags, "-dumpmachine"]).strip()
    if not machine.startswith(architecture):
        raise ArgumentError(f"{command} compiles for {machine}, not for {architecture}; check --arch and --cc")
    archiver = run_tool([program, *own_flags, "-print-prog-name=ar"]).strip()
    return CCompiler((program, *flags, *own_flags), (), (archiver,), run_tool([program, "--version"]))
