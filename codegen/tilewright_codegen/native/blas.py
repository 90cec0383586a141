"""The BLAS names of GEMM, for a library whose CPU instances take whatever a BLAS caller may bring."""

from itertools import product

from tilewright import ArgumentError, Library, UnservedError
from tilewright.manifest import Manifest

from .runtime import c_file, public_header

#: For each type: its C type, and its letter in the routines' names.
_ROUTINES = {"f32": ("float", "s"), "f64": ("double", "d")}


def blas_source(manifest: Manifest, name: str) -> str:
    library = Library(manifest)
    targets = [target for target, info in manifest.targets.items() if info.kind == "cpu"]
    types = [each for each in _ROUTINES if targets and all(_takes_any(library, target, each) for target in targets)]
    if not types:
        raise ArgumentError(
            f"--blas needs CPU instances that take any GEMM of {' or '.join(_ROUTINES)}; build the library from the "
            "shipped specs, or from one with `mnk_padding` and `repack: true`"
        )
    pieces = [public_header(), f"#define LIBRARY {name}_library", c_file("blas_checks.c")]
    for dtype in types:
        c_type, letter = _ROUTINES[dtype]
        macros = {
            "REAL": c_type,
            "DTYPE": f'"{dtype}"',
            "FORTRAN_NAME": f'"{letter.upper()}GEMM "',
            "NAMED(before, after)": f"before##{letter}##after",
        }
        pieces += [f"#define {macro} {value}" for macro, value in macros.items()]
        pieces += [c_file("blas_gemm.c"), *(f"#undef {macro.partition('(')[0]}" for macro in macros)]
    return "\n".join([*pieces, ""])


def _takes_any(library: Library, target: str, dtype: str) -> bool:
    sizes = "m=1023 n=1025 k=1027 lda=1031 ldb=1033 ldc=1035 align=1 alpha=2 beta=3"
    try:
        for a, b in product("rc", repeat=2):
            library.choose(f"gemm {sizes} dtype={dtype} layout={a}{b}r", target)
    except UnservedError:
        return False
    return True
