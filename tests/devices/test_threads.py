import os
import sys
from types import SimpleNamespace

import pytest
import threadpoolctl

from tilewright.devices import HOST, device_at, threads


@pytest.fixture
def sixteen_cpus(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16))
    monkeypatch.setattr(threads, "_own_quota", lambda: 0)
    monkeypatch.setattr(threads, "OMP_SETTING_AT_IMPORT", None)
    for name in ("torch", "threadpoolctl"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    for name in [name for name in os.environ if name.endswith("_NUM_THREADS")]:
        monkeypatch.delenv(name)
    return device_at(HOST)


@pytest.mark.parametrize(("text", "count"), [("3", 3), (" 4,2 ", 4), ("99", 16), ("", 16), ("0", 16), ("many", 16)])
def test_omp_num_threads(sixteen_cpus, monkeypatch, text, count):
    monkeypatch.setenv("OMP_NUM_THREADS", text)
    assert sixteen_cpus.units == count
    monkeypatch.setenv("TILEWRIGHT_NUM_THREADS", "20")
    assert sixteen_cpus.units == 20


def test_pytorchs_count_replaces_the_setting_that_it_began_with(sixteen_cpus, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(get_num_threads=lambda: 6))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert sixteen_cpus.units == 1
    monkeypatch.setattr(threads, "OMP_SETTING_AT_IMPORT", b"1")
    assert sixteen_cpus.units == 6


def test_threadpoolctl(sixteen_cpus, monkeypatch):
    monkeypatch.setitem(sys.modules, "threadpoolctl", threadpoolctl)
    for count in (1, 3):
        with threadpoolctl.threadpool_limits(count):
            assert sixteen_cpus.units == count
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")  # meant for OpenBLAS alone
    with threadpoolctl.threadpool_limits(1):
        assert sixteen_cpus.units == 16


@pytest.mark.parametrize(
    ("membership", "files", "quota"),
    [
        ("0::/\n", {"cpu.max": "250000 100000\n"}, 3),
        ("0::/\n", {"cpu.max": "max 100000\n"}, 0),
        ("0::/pod/app\n", {"pod/cpu.max": "50000 100000\n", "pod/app/cpu.max": "400000 100000\n"}, 1),
        ("3:cpu,cpuacct:/docker/a:b\n", {"cpu/cpu.cfs_quota_us": "200000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 2),
        ("1:cpu:/\n0::/\n", {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 0),
    ],
)
def test_a_containers_quota(sixteen_cpus, monkeypatch, tmp_path, membership, files, quota):
    for name, text in (files | {"cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(threads, "_own_quota", lambda: threads.cpu_quota(tmp_path / "cgroup", tmp_path))
    assert sixteen_cpus.units == (quota or 16)
