"""Packs a built library and a copy of the runtime into a wheel that needs nothing else of tilewright."""

import base64
import hashlib
import io
import keyword
import os
import re
import sys
import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path

from packaging.version import InvalidVersion, Version

import tilewright
from tilewright.devices.cpu_targets import NEEDS
from tilewright.errors import ArgumentError, TilewrightWarning
from tilewright.manifest import FILE_NAME, Manifest, manifest_bytes

from ..outputs import check_output, write_output

_REQUIREMENTS = ("numpy>=2.0", "ml_dtypes>=0.5")
_DRIVER_BINDINGS = {
    "cuda": "cuda-bindings>=12.9,<14",
    "hip": "hip-python>=7; sys_platform == 'linux' and platform_machine == 'x86_64'",
}
#: Installers ignore case, so a wheel called Numpy would replace NumPy.
_TAKEN_NAMES = {
    *map(str.lower, sys.stdlib_module_names),
    *("numpy", "ml_dtypes", "cuda", "cuda_bindings", "cuda_pathfinder", "cuda_python", "hip", "hip_python"),
    *("torch", "cupy", "jax", "pip", "setuptools", "tilewright", "tilewright_codegen"),
}
_ELF_MACHINES = {62: "x86_64", 183: "aarch64"}
_PACKAGE_SOURCE = '''\
"""GEMM and convolution kernels, packed with the tilewright runtime."""

from pathlib import Path

from . import runtime
from .runtime import Error, parse_problem

__all__ = ["Error", "load", "parse_problem", "runtime"]


def load(**options):
    """The library in this package. The options are those of `tilewright.load`."""
    return runtime.load(Path(__file__).with_name("library"), **options)
'''


def pack(library: str | os.PathLike[str], name: str, out: str | os.PathLike[str], *, version: str = "1.0") -> Path:
    """Writes the wheel of the library in a folder, and gives its path. The same library gives the same bytes."""
    package, version = _package_name(name), _normal_version(version)
    manifest, runtime = Manifest(library), Path(tilewright.__file__).parent
    files = {f"{package}/__init__.py": _PACKAGE_SOURCE.encode()}
    files |= {f"{package}/runtime/{path.relative_to(runtime)}": path.read_bytes() for path in runtime.rglob("*.py")}
    files |= {f"{package}/library/{path}": content for path, content in _library_files(manifest).items()}

    info, platforms = f"{package.lower()}-{version}.dist-info", _platforms(manifest)
    least = _least_cpu_targets(manifest)
    needs = f". Its CPU kernels need {', or '.join(NEEDS[each] for each in least.values())}" if least else ""
    for widest, target in least.items():
        if target != widest:
            message = f"this wheel needs {NEEDS[target]}. To run on {NEEDS[widest]}, build the library with"
            warnings.warn(f"{message} `--target {widest},{target}`", TilewrightWarning, stacklevel=2)
    kinds = {target.kind for target in manifest.targets.values()}
    requirements = [*_REQUIREMENTS, *(binding for kind, binding in _DRIVER_BINDINGS.items() if kind in kinds)]
    files[f"{info}/METADATA"] = _lines(
        "Metadata-Version: 2.1",
        f"Name: {name}",
        f"Version: {version}",
        f"Summary: GEMM and convolution kernels for {', '.join(manifest.targets)}{needs}",
        "Requires-Python: >=3.11",
        *(f"Requires-Dist: {requirement}" for requirement in requirements),
    )
    files[f"{info}/WHEEL"] = _lines(
        "Wheel-Version: 1.0",
        "Generator: tilewright",
        f"Root-Is-Purelib: {str(platforms == ['any']).lower()}",
        *(f"Tag: py3-none-{platform}" for platform in platforms),
    )
    path = Path(out) / f"{package.lower()}-{version}-py3-none-{'.'.join(platforms)}.whl"
    check_output(path, "a wheel that `tilewright pack` made", rb"PK.*/library/" + re.escape(FILE_NAME.encode()))
    write_output(path, _archive(files, f"{info}/RECORD"))
    return path


def _package_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*([-_][A-Za-z0-9]+)*", name):
        raise ArgumentError(
            f"a wheel's name is letters and digits, joined by _ or -, and starts with a letter: {name!r}"
        )
    package = name.replace("-", "_")
    if keyword.iskeyword(package) or package.lower() in _TAKEN_NAMES:
        raise ArgumentError(f"{name} already has a meaning to Python or pip, which ignores case; choose another name")
    return package


def _normal_version(version: str) -> str:
    try:
        return str(Version(version))
    except InvalidVersion:
        raise ArgumentError(f"a wheel's version is such as 1.0 or 2.1.3, not {version!r}") from None


def _library_files(manifest: Manifest) -> dict[str, bytes]:
    """Binaries, tuning tables and a manifest that names no source."""
    for instance in manifest.instances:
        if instance.binary is None:
            manifest.read(None)  # raises, with the advice to build
    kept = [*manifest.tables, *(path for path, entry in manifest.files.items() if "source" in entry)]
    document = manifest.document | {
        "files": {path: {key: manifest.files[path][key] for key in ("sha256", "bytes")} for path in kept},
        "instances": [instance | {"source": None} for instance in manifest.document["instances"]],
    }
    return {path: manifest.read(path) for path in kept} | {FILE_NAME: manifest_bytes(document)}


def _least_cpu_targets(manifest: Manifest) -> dict[str, str]:
    """For the target that most CPUs of an architecture run, the library's target that asks the least of them."""
    found = [name for name in NEEDS if name in manifest.targets]  # the best comes first
    return {"cpu-neon" if name.startswith("cpu-neon") else "cpu-avx2": name for name in found}


def _platforms(manifest: Manifest) -> list[str]:
    """GPU code loads on any host. CPU code asks only for the C library's thread functions."""
    pools = (manifest.read(target.pool) for target in manifest.targets.values() if target.kind == "cpu")
    machines = {_ELF_MACHINES[int.from_bytes(pool[18:20], "little")] for pool in pools}
    return [f"manylinux_2_28_{machine}" for machine in sorted(machines)] or ["any"]


def _lines(*lines: str) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()


def _archive(files: Mapping[str, bytes], record_path: str) -> bytes:
    def record(path: str) -> str:
        checksum = base64.urlsafe_b64encode(hashlib.sha256(files[path]).digest()).decode().rstrip("=")
        return f"{path},sha256={checksum},{len(files[path])}"

    paths = sorted(files, key=lambda path: (".dist-info/" in path, path))
    entries = {path: files[path] for path in paths} | {record_path: _lines(*map(record, paths), f"{record_path},,")}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, content in entries.items():
            entry = zipfile.ZipInfo(path)  # its fixed date keeps the bytes reproducible
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED, compresslevel=9)
    return buffer.getvalue()
