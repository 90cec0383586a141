"""`tilewright report`: one command that builds, verifies and times the library on a GPU, for its owner to send in."""

import json
import platform
import tempfile
from pathlib import Path
from typing import Annotated, Any

import typer

import tilewright
from tilewright.devices import GPU_KINDS, driver_versions, native_targets

from .options import TargetOption
from .output import FAILED, progress_bar
from .workload import DtypeOption, read_strictly

_GEMMS = ("m=4096 n=4096 k=4096", "m=1024 n=2048 k=1416", "m=8 n=2048 k=9224", "m=2049 n=2049 k=2049")
_CONVOLUTION = "conv n=64 c=64 k=64 image=56x56 filter=3x3 pad=1 layout=nhwc dtype=f16"
_PROBLEMS = (
    *(
        f"gemm {sizes} dtype={dtype} layout={layout}"
        for dtype, layout in (("f16", "rrr"), ("bf16", "rcr"), ("f32", "rrr"))
        for sizes in _GEMMS
    ),
    "gemm m=4096 n=4096 k=4096 dtype=i8 layout=rcr",
    *(f"{_CONVOLUTION} direction={direction}" for direction in ("forward", "backward_data", "backward_weight")),
    "conv n=64 c=128 k=128 image=56x56 filter=3x3 pad=1 groups=32 dtype=f32",
)


def report(
    files: Annotated[
        list[Path] | None, typer.Argument(metavar="[FILE...]", help="Workloads to time, in place of a standard few.")
    ] = None,
    library: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A built library. By default the shipped specs are built.")
    ] = None,
    target: TargetOption = None,
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where the report goes.")] = Path("tilewright-report.json"),
    jobs: Annotated[int, typer.Option("--jobs", "-j", min=1, max=256, help="Instances to check at once.")] = 4,
    dtype: DtypeOption = None,
) -> None:
    """Builds, verifies and times the library on this machine's GPU, and writes a report to send in."""
    from ..library import build
    from ..outputs import check_output, write_output

    problems = [entry.problem for entry in read_strictly(files, dtype)] if files else None
    check_output(out, "a report of `tilewright report`", rb'\{\s*"tilewright":')
    target = _first_gpu() if target in (None, "native") else target
    out.touch()  # so that a path that cannot be written stops the command now
    with tempfile.TemporaryDirectory(prefix="tilewright-") as folder:
        if library is None:
            with progress_bar("Compiling") as progress:
                library = build(None, folder, targets=target, progress=progress).folder
        document = _measure(library, target, problems, jobs)
    write_output(out, f"{json.dumps(document, indent=1)}\n".encode())

    verified, timed = document["verify"], document["bench"]
    print(f"{document['device']['name']}: {verified['passed']} of {len(verified['instances'])} instances passed")
    print(f"{timed['problems'] - timed['failed']} of {timed['problems']} timed problems were right")
    print(f"Wrote {out}. It holds versions, the device's name and the results; nothing was sent anywhere.")
    if verified["passed"] < len(verified["instances"]) or timed["failed"]:
        raise typer.Exit(FAILED)


def _first_gpu() -> str:
    from ..targets import advice_for, device_target

    gpus = [name for name in native_targets() if not name.startswith("cpu")]
    if not gpus:
        raise tilewright.DeviceError("no GPU was found; `tilewright doctor` says why. For the CPU, pass --target cpu")
    if target := next(filter(None, map(device_target, gpus)), None):
        return target.name
    raise tilewright.DeviceError(f"this machine's GPU gets no kernels: {advice_for(gpus[0])}")


def _measure(library: Path, target: str, problems: list[tilewright.Problem] | None, jobs: int) -> dict[str, Any]:
    from ..measure import verification
    from ..measure.opening import Source
    from ..measure.timing import benchmark

    source = Source(library)
    opened = source.open()
    target = opened.sites.target(target)
    device, names = opened.sites.device(target), [each.name for each in opened.instances(target=target)]
    if problems is None:
        problems = [each for each in map(tilewright.parse_problem, _PROBLEMS) if opened.choices(each, target)]
    reports, results = [], []
    with progress_bar("Verifying") as progress:
        for verified in verification.verify(source, names, verification.Options(), jobs):
            reports.append(verified.to_json())
            progress(len(reports), len(names))
    with progress_bar("Timing") as progress:
        for result in benchmark.measure(source, problems, benchmark.Settings(target)):
            results.append(result)
            progress(len(results), len(problems))
    return {
        "tilewright": tilewright.__version__,
        "python": platform.python_version(),
        "system": platform.platform(),
        "driver": driver_versions(device.place.kind) if device.place.kind in GPU_KINDS else None,
        "device": {"name": device.name, "target": target, "units": device.units, "shared_bytes": device.shared_limit},
        "verify": {
            "passed": sum(each["correct"] for each in reports),
            "instances": sorted(reports, key=lambda each: (each["correct"], each["instance"])),
        },
        "bench": {**benchmark.summary(results), "results": [vars(each) for each in results]},
    }
