"""Times `link`, and the host's side of the linked library's calls. It needs GCC.

    python benchmarks/c_host_time.py LIBRARY [--cc gcc]

The library has one target. If it was only generated, only the choice of a new shape is timed. If it is built, a CPU's
`cblas_sgemm` is also timed beside NumPy's OpenBLAS, and an NVIDIA GPU's `tw_gemm` beside PyTorch's cuBLAS.
"""

import argparse
import ctypes
import subprocess
import tempfile
import time
from pathlib import Path

import tilewright
import tilewright_codegen


def loaded(name):
    """The path of the library whose file has this in its name, among those of this process."""
    paths = (line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines())
    return next(path for path in paths if name in Path(path).name)


def peer_arguments(kind):
    if kind == "cpu":
        blas = ctypes.CDLL(path := loaded("openblas"))
        return "blas", path, next(name for name in ("scipy_cblas_sgemm64_", "cblas_sgemm") if hasattr(blas, name))
    import torch

    if not torch.cuda.is_available():
        raise SystemExit(0)
    torch.ones(8, 8, device="cuda") @ torch.ones(8, 8, device="cuda")
    return "cublas", loaded("libcublas.so"), loaded("libcudart.so")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("library")
    parser.add_argument("--cc", help="a C compiler for link, in place of ziglang's")
    arguments = parser.parse_args()
    lib = tilewright.load(arguments.library)
    (kind,), is_built = [each.kind for each in lib.manifest.targets.values()], bool(lib.instances()[0].binary)
    with tempfile.TemporaryDirectory() as scratch:
        start, options = time.perf_counter(), {"cc": arguments.cc, "blas": is_built and kind == "cpu"}
        tilewright_codegen.link(arguments.library, "kernels", scratch, binaries=is_built, **options)
        print(f"link of {len(lib.instances())} instances: {time.perf_counter() - start:.1f} s", flush=True)
        flags = f"-I{scratch}/include", f"-L{scratch}/lib", f"-Wl,-rpath,{scratch}/lib", "-lkernels", "-ldl"
        subprocess.run(["gcc", "-O2", Path(__file__).with_suffix(".c"), *flags, "-o", f"{scratch}/time"], check=True)
        subprocess.run([f"{scratch}/time", "new", "f32" if kind == "cpu" else "f16"], check=True)
        if is_built and kind != "hip":
            subprocess.run([f"{scratch}/time", *peer_arguments(kind)], check=True)


if __name__ == "__main__":
    main()
