"""Makes a library folder into a shared and a static library, with their headers."""

import os
import platform
import re
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tilewright import ArgumentError
from tilewright.checks import one_of
from tilewright.manifest import Manifest
from tilewright.manifest.recipes import SIGNS_OF_DAMAGE
from tilewright.select.tuning import read_tuning_file
from tilewright.settings import user_path

from ..compile.cache import Cache, write_atomically
from ..export.names import SYSTEM_HEADERS
from ..library.folder import write_folder
from ..outputs import check_output
from .blas import blas_source
from .compiling import ARCHITECTURES, find_c_compiler
from .kinds import library_tables
from .packaging import text_files
from .runtime import c_file, public_header, runtime_source

PathLike = str | os.PathLike[str]

#: `libNAME.so` or `NAME.h` would hide one of the system's, or the runtime's own.
_TAKEN = {*SYSTEM_HEADERS, "c", "m", "dl", "rt", "util", "gcc", "gcc_s", "amdhip64", "tilewright", "tw"}
_ELF_MACHINES = {62: "x86_64", 183: "aarch64"}


def link(
    library: PathLike,
    name: str,
    out: PathLike,
    *,
    db: PathLike | None = None,
    blas: bool = False,
    arch: str | None = None,
    cc: str | None = None,
    binaries: bool = True,
) -> list[Path]:
    """Writes `lib/libNAME.so` and `.a`, `include/NAME.h` and `tilewright.h`, and files for CMake and pkg-config.

    `db` is a tuning file to build in, and `blas` adds the BLAS names. `cc` starts a C compiler to use in place of
    ziglang's. Without `binaries`, the result chooses instances but launches none, and needs no built library.
    """
    _check_name(name)
    manifest, out, tuning_file = Manifest(library), user_path(out), None if db is None else user_path(db)
    if tuning_file:
        read_tuning_file(tuning_file)  # a file that cannot be read must not be passed over here
    shared_header = out / "include/tilewright.h"
    check_output(shared_header, "tilewright's header", re.escape(b"/* The C interface of tilewright"))
    compiler = find_c_compiler(cc, _architecture(manifest, arch))
    blas_names = blas_source(manifest, name) if blas else None
    source, symbol = runtime_source()
    with tempfile.TemporaryDirectory(prefix="tilewright-") as scratch, ThreadPoolExecutor(1) as helper:
        folder = Path(scratch)
        runtime = helper.submit(compiler.compile, folder, "runtime", source, Cache.from_environment())
        try:
            tables, embedded = library_tables(manifest, tuning_file, binaries=binaries).files(name, symbol)
        except SIGNS_OF_DAMAGE as error:
            if isinstance(error, ArgumentError):
                raise
            raise manifest.damaged(error) from error
        for path, content in embedded.items():
            (folder / path).write_bytes(content)
        objects = [compiler.compile(folder, "tables", public_header() + c_file("tables.h") + tables), runtime.result()]
        objects += [compiler.compile(folder, "blas", blas_names)] if blas_names else []
        files = {
            f"lib/lib{name}.so": compiler.shared_library(folder, objects, f"lib{name}.so"),
            f"lib/lib{name}.a": compiler.static_library(folder, objects),
            **text_files(name),
        }
    write_folder(out, files, ledger=f".tilewright-{name}-files.txt")
    # Every library in the folder shares this header, so it is in no one's ledger.
    if not shared_header.is_file() or shared_header.read_bytes() != public_header().encode():
        write_atomically(shared_header, public_header().encode(), durable=True)
    return [*(out / path for path in files), shared_header]


def _check_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z]\w{0,99}", name, re.ASCII):
        raise ArgumentError(f"the name must be a C identifier of at most 100 characters, not {name!r}")
    if name in _TAKEN:
        raise ArgumentError(f"lib{name}.so or {name}.h would hide another of that name; try my_{name}")


def _architecture(manifest: Manifest, wanted: str | None) -> str:
    """By default this machine's, unless the library's CPU kernels are all for the other."""
    pools = (manifest.read(each.pool) for each in manifest.targets.values() if each.pool)
    of_kernels = sorted({_ELF_MACHINES[int.from_bytes(pool[18:20], "little")] for pool in pools})
    if wanted is None:
        wanted = of_kernels[0] if len(of_kernels) == 1 else platform.machine()
    architecture = one_of(
        "arch", {"x86-64": "x86_64", "amd64": "x86_64", "arm64": "aarch64"}.get(wanted, wanted), ARCHITECTURES
    )
    if of_kernels and architecture not in of_kernels:
        raise ArgumentError(f"the library's CPU kernels are for {of_kernels[0]}, not for {architecture}")
    return architecture
