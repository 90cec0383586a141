"""`generate` and `build`: from specs to a library's folder."""

import hashlib
import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from tilewright.errors import ArgumentError
from tilewright.library import PathLike

from ..compile import Cache, Toolchain
from ..spec.reader import SpecPaths
from ..spec.target_names import TargetNames
from .compiling import Progress, compile_kernels
from .contents import Contents
from .draft import Draft
from .extensible import ExtensibleLibrary
from .folder import stale_files, write_folder, written_files
from .order import Order
from .tables import shipped_tables, table_bytes
from .trimming import Workloads, trim, workload_problems


@dataclass(frozen=True)
class BuildReport:
    """What is in a folder after a run. It stands for the folder wherever a path is taken."""

    folder: Path
    instances: dict[str, int]  # for each target
    kernels: int
    compiled: int = 0  # the others came from the cache
    stale: tuple[str, ...] = ()  # what `generate(check=True)` would have written or removed

    def __fspath__(self) -> str:
        return str(self.folder)


def generate(
    specs: SpecPaths = None,
    out: PathLike = "generated/lib",
    *,
    targets: TargetNames = None,
    workload: Workloads | None = None,
    dtype: str | None = None,
    static: bool = False,
    db: PathLike | None = None,
    check: bool = False,
) -> BuildReport:
    """Writes what `build` would, but for the binaries: it needs no compiler. `check` only reports the stale files."""
    _check_workload_options(workload, static=static, db=db, dtype=dtype)
    folder, order = Path(out), Order(specs, targets)
    if workload is None:
        draft, choices = Draft(order.instances), {}
    else:
        problems = workload_problems(workload, dtype)
        kept, records = trim(ExtensibleLibrary(order, Toolchain(), db), problems, static=static)
        draft, choices = Draft(kept), {"workload": table_bytes(records)}
    contents = Contents(draft, shipped_tables(draft.instances) | choices)
    contents.add_sources()
    if check:
        return BuildReport(folder, _counts(draft), len(draft.kernels), 0, tuple(stale_files(folder, contents.files())))
    write_folder(folder, contents.files())
    return BuildReport(folder, _counts(draft), len(draft.kernels))


def build(
    specs: SpecPaths = None,
    out: PathLike = "generated/lib",
    *,
    targets: TargetNames = None,
    workload: Workloads | None = None,
    dtype: str | None = None,
    static: bool = False,
    db: PathLike | None = None,
    jobs: int | None = None,
    clang: str | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> BuildReport:
    """Builds spec files or folders, by default the shipped ones, into a library that `tilewright.load` opens.

    A `workload`, of files or problems, keeps only what it selects, under the tuning file `db`, and general fallbacks.
    With `static`, what it selects is compiled for each problem's own sizes and strides.
    `dtype` is the inputs' type in the workload's tables that name none.
    """
    if jobs is not None and jobs < 1:
        raise ArgumentError(f"jobs must be at least 1, not {jobs}")
    _check_workload_options(workload, static=static, db=db, dtype=dtype)
    folder, order, toolchain = Path(out), Order(specs, targets), Toolchain(clang)
    compilers = [toolchain.compiler(target).identity for target in order.targets]
    if workload is None:
        key = order.fingerprint(*compilers)
    else:
        problems = workload_problems(workload, dtype)
        kept, records = trim(ExtensibleLibrary(order, toolchain, db), problems, static=static)
        key = order.fingerprint(*compilers, repr((list(kept), records)))
    if report := _finished(folder, toolchain.cache, key):
        return report
    draft = Draft(order.instances if workload is None else kept)
    choices = {} if workload is None else {"workload": table_bytes(records)}
    contents = Contents(draft, shipped_tables(draft.instances) | choices)
    kernels = list(draft.kernels.values())
    binaries, compiled = compile_kernels(kernels, toolchain, jobs=jobs, scheduler=scheduler, progress=progress)
    contents.add_sources()
    contents.add_binaries(binaries)
    files = contents.files()
    write_folder(folder, files)
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    toolchain.cache.put(key, json.dumps([_counts(draft), len(kernels), hashes]).encode())
    return BuildReport(folder, _counts(draft), len(kernels), compiled)


def _check_workload_options(workload: Workloads | None, **options: object) -> None:
    if workload is None and (given := [name for name, value in options.items() if value]):
        raise ArgumentError(f"--{given[0]} applies to the problems of a workload: give --workload")


def _counts(draft: Draft) -> dict[str, int]:
    return dict(Counter(blueprint.request.target.name for blueprint in draft.instances.values()))


def _finished(folder: Path, cache: Cache, key: str) -> BuildReport | None:
    """The report of an earlier build of the same inputs, if the folder holds exactly what that wrote."""
    receipt = cache.get(key)
    if receipt is None:
        return None
    instances, kernels, hashes = json.loads(receipt)
    try:
        found = {name: hashlib.sha256((folder / name).read_bytes()).hexdigest() for name in written_files(folder)}
    except OSError:
        return None
    return BuildReport(folder, instances, kernels) if found == hashes else None
