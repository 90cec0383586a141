"""Fuzzes the C library's reader of problem lines, and the selection behind it, under GCC's sanitizers.

    python benchmarks/c_fuzz.py LIBRARY --rounds 1000000

The library has one target, and need only be generated.
"""

import argparse
import platform
import runpy
import subprocess
import tempfile
from pathlib import Path

import tilewright
import tilewright_codegen

HERE = Path(__file__).parent


def sanitizer_flags(sanitizers):
    return ["-O0", "-g", f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all"]


def without_random_addresses(program):
    """The command that starts it. Older sanitizers fail under the address randomization of recent kernels."""
    start = ["setarch", platform.machine(), "-R"]
    return [*start, program] if subprocess.run([*start, "true"], capture_output=True).returncode == 0 else [program]


def fuzz(library, linked, scratch, rounds):
    """How many lines were planned, invalid and unserved. `linked` holds `kernels`, compiled with the sanitizers."""
    cases = runpy.run_path(HERE / "c_choices.py")["random_cases"](tilewright.load(library), 1000, seed=0)
    inputs = HERE / "c_fuzz.c", f"-I{linked}/include", f"{linked}/lib/libkernels.a", "-lm", "-ldl", "-pthread"
    subprocess.run(["gcc", *sanitizer_flags("address,undefined"), *inputs, "-o", f"{scratch}/fuzz"], check=True)
    lines = "".join(f"{line}\n" for line, *_ in cases).encode()
    command = [*without_random_addresses(f"{scratch}/fuzz"), str(rounds)]
    return [*map(int, subprocess.run(command, input=lines, stdout=subprocess.PIPE, check=True).stdout.split())]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("library")
    parser.add_argument("--rounds", type=int, default=1_000_000)
    arguments, compiler = parser.parse_args(), " ".join(["gcc", *sanitizer_flags("address,undefined")])
    with tempfile.TemporaryDirectory() as scratch:
        tilewright_codegen.link(arguments.library, "kernels", scratch, cc=compiler, binaries=False)
        counts = fuzz(arguments.library, scratch, scratch, arguments.rounds)
    print("No fault: {:,} lines were planned, {:,} invalid and {:,} unserved".format(*counts))


if __name__ == "__main__":
    main()
