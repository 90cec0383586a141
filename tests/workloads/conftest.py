import pytest

from tilewright.problems import parse_counted
from tilewright_codegen.workloads import read_workload


@pytest.fixture
def read(tmp_path):
    def read(content, name="log", **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_workload([path], **options)

    return read


@pytest.fixture
def check(read):
    """Checks that a text gives just these problems, with one note for each of `notes`."""

    def check(content, *lines, notes=(), **options):
        workload = read(content, **options)
        assert {entry.problem: entry.count for entry in workload.entries} == dict(map(parse_counted, lines))
        assert workload.skipped == []
        assert len(workload.notes) == len(notes), workload.notes
        assert all(any(part in note for note in workload.notes) for part in notes), workload.notes

    return check


@pytest.fixture
def skipped(read):
    """Why the last line of a text, and no other, is skipped."""

    def skipped(content, **options):
        workload = read(f"gemm m=1 n=2 k=3\n{content}\n", **options)
        (line,) = workload.skipped
        assert ([entry.count for entry in workload.entries], line.line) == ([1], 2 + content.count("\n"))
        return line

    return skipped
