import os
from pathlib import Path

from tilewright.devices.memory_files import memory_file


def test_a_memory_file_needs_nothing_that_conda_builds_python_without(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    with os.fdopen(memory_file("test"), "wb", buffering=0) as file:
        file.write(b"kernel")
        assert Path(f"/proc/self/fd/{file.fileno()}").read_bytes() == b"kernel"
        assert not os.get_inheritable(file.fileno())
