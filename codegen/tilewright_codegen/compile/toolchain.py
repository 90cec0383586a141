"""Picks the compiler for a target, and keeps what it compiles in the cache."""

import json
import os
import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field

from ..targets import Target, find_target
from .binary import Binary, CompiledKernel, Compiler, Resources
from .cache import Cache, digest
from .clang import CpuCompiler, HipCompiler, find_clang
from .nvrtc import CudaCompiler

_ENTRY_FORMAT = "binary 1"
SOURCE_SUFFIX = {"cpu": ".cpp", "hip": ".hip", "cuda": ".cu"}
BINARY_SUFFIX = {"cpu": ".so", "hip": ".hsaco", "cuda": ".cubin"}


@dataclass(frozen=True)
class Toolchain:
    clang: str | None = None  # else TILEWRIGHT_CLANG, else the one in the ziglang package
    cache: Cache = field(default_factory=Cache.from_environment)

    def compiler(self, target: Target, flags: Sequence[str] = (), imports: bool = False) -> Compiler:
        all_flags = (*target.flags, *flags)
        if target.kind == "cuda":
            return CudaCompiler(all_flags)
        clang = find_clang(self.clang or os.environ.get("TILEWRIGHT_CLANG") or None)
        if target.kind == "hip":
            return HipCompiler(clang, all_flags, target.architecture)
        return CpuCompiler(clang, all_flags, imports)

    def cached(self, source: str, compiler: Compiler) -> Binary | None:
        entry = self.cache.get(_key(source, compiler))
        return None if entry is None else _decode(entry)

    def compile(self, source: str, compiler: Compiler) -> Binary:
        binary = self.cached(source, compiler)
        if binary is None:
            binary = compiler.compile(source)
            self.keep(source, compiler, binary)
        return binary

    def keep(self, source: str, compiler: Compiler, binary: Binary) -> None:
        self.cache.put(_key(source, compiler), _encode(binary))


def compile_source(source: str, target: Target | str, *, flags: Sequence[str] = (), imports: bool = False) -> Binary:
    """Compiles one self-contained file, through the cache. With `imports`, CPU code may call the C library."""
    toolchain = Toolchain()
    machine = find_target(target) if isinstance(target, str) else target
    return toolchain.compile(source, toolchain.compiler(machine, flags, imports))


def _key(source: str, compiler: Compiler) -> str:
    return digest(_ENTRY_FORMAT, compiler.identity, source)


def _encode(binary: Binary) -> bytes:
    kernels = {symbol: asdict(kernel) for symbol, kernel in binary.kernels.items()}
    return zlib.compress(json.dumps([binary.assembly, kernels]).encode() + b"\n" + binary.data, level=1)


def _decode(entry: bytes) -> Binary:
    header, _, data = zlib.decompress(entry).partition(b"\n")
    assembly, records = json.loads(header)
    kernels = {
        symbol: CompiledKernel(Resources(**record["resources"]), record["arguments"])
        for symbol, record in records.items()
    }
    return Binary(data, assembly, kernels)
