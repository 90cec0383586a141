"""What `load` and `select` cost with 1,000 and 10,000 instances, and the memory that many distinct shapes leave held.

The manifests repeat a library's GEMM instances of one target and type under new names and paths, so that every instance
competes for every problem, and keep its tuning tables. No device is needed, and the library may be one that was only
generated.
"""

import argparse
import itertools
import resource
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import tilewright
from tilewright.manifest import FILE_NAME, manifest_bytes
from tilewright.select.tuning import parse_records


def write_manifest(library: tilewright.Library, target: str, dtype: str, count: int, folder: Path) -> None:
    """The first of each instance keeps its name, so that the tuning tables apply."""
    document = library.manifest.document
    names = {each.name for each in library.instances(op="gemm", target=target, dtype=dtype, out_dtype=dtype)}
    originals = [entry for entry in document["instances"] if entry["name"] in names]
    instances, files = originals[:count], dict(document["files"])
    for number, entry in zip(range(len(originals), count), itertools.cycle(originals)):
        paths = {key: f"{entry[key]}.{number}" for key in ("source", "binary") if entry[key]}
        files |= {path: files[entry[key]] for key, path in paths.items()}
        instances.append({**entry, **paths, "name": f"{entry['name']}.{number}"})
    (folder / FILE_NAME).write_bytes(manifest_bytes({**document, "instances": instances, "files": files}))
    for table in library.manifest.tables:
        (folder / table).parent.mkdir(exist_ok=True)
        (folder / table).write_bytes(library.manifest.read(table))


def shapes_near_tuned(library: tilewright.Library, target: str, dtype: str, count: int) -> list[tilewright.Problem]:
    """Each differs a little from a problem of the tables, whose winner is then weighed against the model's."""
    records = (
        record for table in library.manifest.tables for _, record in parse_records(library.manifest.read(table))[0]
    )
    tuned = [each.problem for each in records if each.instance.startswith(f"{target}.gemm.")]
    alike = itertools.cycle(problem for problem in tuned if problem.dtype == problem.out_dtype == dtype)
    return [each.replace(k=each.k + 8 + index // 16 * 8) for index, each in enumerate(itertools.islice(alike, count))]


def median_us(function: Callable[..., object], arguments: Iterable[object]) -> float:
    samples = []
    for argument in arguments:
        start = time.perf_counter()
        function(argument)
        samples.append(time.perf_counter() - start)
    return 1e6 * statistics.median(samples)


def shapes(count: int, dtype: str) -> Iterable[tilewright.Problem]:
    for index in range(count):
        yield tilewright.GemmProblem(
            m=1 + index * 37 % 5003, n=8 + index // 5003 * 8, k=8 + index % 97 * 24, dtype=dtype
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--library")
    parser.add_argument("--target")
    parser.add_argument("--dtype", default="f16")
    parser.add_argument("--shapes", type=int, default=1_000_000, help="distinct shapes for the memory figure")
    options = parser.parse_args()
    original = tilewright.load(options.library)
    target = original.sites.target(options.target)
    problems, near = list(shapes(300, options.dtype)), shapes_near_tuned(original, target, options.dtype, 300)
    with tempfile.TemporaryDirectory() as folder:
        for count in (1000, 10_000):
            write_manifest(original, target, options.dtype, count, Path(folder))
            times_us = {"load": median_us(tilewright.load, [folder] * 9)}
            fresh = (tilewright.load(folder) for _ in range(3))
            times_us["first select"] = median_us(lambda library: library.select(problems[0]), fresh)
            select = tilewright.load(folder).select
            times_us["a new shape"] = median_us(select, problems)
            if near:
                times_us["one near a tuned one"] = median_us(select, near)
            figures = ", ".join(f"{what} {us / 1000:.3g} ms" for what, us in times_us.items())
            print(
                f"{count:6,} instances: {figures}, a repeated one {median_us(select, problems * 10):.2f} us", flush=True
            )

    page_mb = resource.getpagesize() / 2**20
    for index, problem in enumerate(shapes(options.shapes, options.dtype), 1):
        original.select(problem, target)
        if index in (options.shapes // 100, options.shapes // 10, options.shapes):
            resident_pages = int(Path("/proc/self/statm").read_text().split()[1])
            print(f"after {index:9,} distinct shapes: {resident_pages * page_mb:.0f} MB resident", flush=True)


if __name__ == "__main__":
    main()
