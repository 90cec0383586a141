"""Verifies the sources of other NVIDIA targets on the GPU that is here.

Each target keeps its own limits, instructions and source; only the compiler's flag changes. The GPU needs their
instructions and their shared memory, as an H100 has for all. An instance is left out if the same sources have
already been verified for another target.
"""

import argparse
import os
import re
import tempfile
import time
from pathlib import Path

from tilewright.devices import devices_of
from tilewright_codegen import check
from tilewright_codegen.compile import Toolchain
from tilewright_codegen.library.compiling import compile_kernels
from tilewright_codegen.library.draft import Draft
from tilewright_codegen.measure.opening import Source
from tilewright_codegen.measure.verification import Options, verify

TARGETS = ("sm_75", "sm_86", "sm_89", "sm_100", "sm_120")


def unseen_instances(target: str, seen: set[frozenset[str]], every: int) -> Draft:
    """The shipped instances with sources that no earlier target had, comments apart."""
    draft, kept = Draft(dict(list(check(targets=target).instances.items())[::every])), {}
    sources = {symbol: re.sub(r"//.*", "", kernel.source) for (_, symbol), kernel in draft.kernels.items()}
    earlier = seen.copy()
    for name, solution in draft.solutions.items():
        own = frozenset(sources[launch.kernel.symbol] for launch in solution.launches if launch.when is not False)
        seen.add(own)
        if own not in earlier:
            kept[name] = draft.instances[name]
    print(f"{target}: {len(kept)} of {len(draft.instances)} instances have sources of their own")
    return Draft(kept)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("targets", nargs="*", default=TARGETS)
    parser.add_argument("--every", type=int, default=1, help="take only every so many instances")
    parser.add_argument("--stride", type=int, default=1, help="take only every so many of an instance's cases")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--compile-for", metavar="ARCHITECTURE", help="only compile, which needs no GPU")
    options = parser.parse_args()

    architecture = options.compile_for or devices_of("cuda")[0].targets[0]
    seen: set[frozenset[str]] = set()
    failed = 0
    with tempfile.TemporaryDirectory() as folder:
        for target in options.targets:
            text = f'base = "{target}"\nflags = ["--gpu-architecture={architecture}"]\nalso_runs_on = []\n'
            Path(folder, f"{target}.toml").write_text(text)
        os.environ["TILEWRIGHT_TARGETS"] = folder
        for target in options.targets:
            start, draft = time.perf_counter(), unseen_instances(target, seen, options.every)
            compile_kernels(list(draft.kernels.values()), Toolchain(), jobs=options.jobs, scheduler=None, progress=None)
            print(f"{target}: {len(draft.kernels)} kernels for {architecture}, {time.perf_counter() - start:.0f} s")
            if options.compile_for:
                continue
            source, names = Source(None, target=target), list(draft.instances)
            reports = list(verify(source, names, Options(stride=options.stride), options.jobs))
            wrong = [report for report in reports if not report.correct]
            for report in wrong:
                print(f"FAILED {report.instance}: {report.failures[0]}")
            print(f"{target}: {len(names) - len(wrong)} of {len(names)} passed, {time.perf_counter() - start:.0f} s")
            failed += len(wrong)
    raise SystemExit(bool(failed))


if __name__ == "__main__":
    main()
