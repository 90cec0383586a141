"""Compiles C++ against the headers and libraries of a package that this process has loaded, such as PyTorch."""

import platform
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from ..compile.binary import CompileError
from ..compile.cache import Cache, digest
from ..compile.clang import run_tool

# Linux wheels use libstdc++. ziglang's clang brings libc++, whose types are laid out differently.
_COMPILER = "g++"
_FLAGS = ("-std=c++20", "-O1", "-DNDEBUG", "-fPIC", "-fvisibility=hidden", "-shared", "-s")


def compile_extension(
    source: str, *, flags: Sequence[str], headers: Path, libraries: Sequence[Path], version: str
) -> bytes:
    """A shared object. `version` must change with the package's headers. A cached one needs no compiler."""
    sizes = (str(each.stat().st_size) for each in libraries)  # two builds from source may share a version
    key = digest("extension 1", platform.machine(), version, *sizes, *_FLAGS, *flags, source)
    cache = Cache.from_environment()
    if kept := cache.get(key):
        return kept
    if not shutil.which(_COMPILER):
        raise CompileError(f"there is no {_COMPILER}")
    refusal_key = digest(key, run_tool([_COMPILER, "--version"]))
    if refusal := cache.get(refusal_key):
        raise CompileError(refusal.decode())
    with tempfile.TemporaryDirectory(prefix="tilewright-") as scratch:
        folder = Path(scratch)
        (folder / "code.cpp").write_text(source, encoding="utf-8")
        inputs = "-isystem", str(headers), "code.cpp", *map(str, libraries)
        try:
            run_tool([_COMPILER, *_FLAGS, *flags, *inputs, "-o", "linked"], folder)
        except CompileError as error:
            # An error in the source takes seconds to find again. A full disk or a killed compiler may pass.
            if ": error: " in str(error) and "code.cpp:" in str(error):
                cache.put(refusal_key, str(error).encode())
            raise
        cache.put(key, made := (folder / "linked").read_bytes())
    return made
