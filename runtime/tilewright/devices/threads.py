"""How many threads a call on the CPU may use: as few as the machine, the container or the program asks for."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from ..settings import OMP_SETTING_AT_IMPORT, blas_thread_settings, chosen_thread_count, omp_setting

_MOST_BLAS_THREADS = 64  # NumPy's OpenBLAS stops here by itself


def thread_count() -> int:
    """Runs at each call that is large enough to share, so that a change takes effect at once."""
    if chosen := chosen_thread_count():
        return chosen
    counts = [len(os.sched_getaffinity(0)), _own_quota()]
    omp = omp_setting()
    if torch_count := getattr(sys.modules.get("torch"), "get_num_threads", None):
        counts.append(torch_count())
        if omp == OMP_SETTING_AT_IMPORT:  # PyTorch began with it, and may have been told more since
            omp = None
    if omp:
        counts.append(_outermost_count(omp))
    if hasattr(sys.modules.get("threadpoolctl"), "ThreadpoolController"):
        counts.append(_blas_limit())
    return min(filter(None, counts))


def cpu_quota(membership: Path = Path("/proc/self/cgroup"), mounts: Path = Path("/sys/fs/cgroup")) -> int:
    """The CPUs' worth of time that the process's control groups allow, rounded up, or 0 for no limit."""
    quotas: list[int] = []
    with suppress(OSError):
        for line in os.fsdecode(membership.read_bytes()).splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers:
                quotas += _quotas(mounts, group, ("cpu.max",))
            elif "cpu" in controllers.split(","):
                quotas += _quotas(mounts / "cpu", group, ("cpu.cfs_quota_us", "cpu.cfs_period_us"))
    return min(quotas, default=0)


_own_quota = cache(cpu_quota)


def _quotas(mount: Path, group: str, names: tuple[str, ...]) -> Iterator[int]:
    """Those of a group and of the groups above it. In a container, the mount itself is the group."""
    path = Path(group.lstrip("/"))
    for folder in (path, *path.parents):
        with suppress(OSError, ValueError):  # no such group here, or "max"
            quota, period = (int(word) for name in names for word in (mount / folder / name).read_bytes().split())
            if quota > 0:
                yield math.ceil(quota / period)


def _outermost_count(text: bytes) -> int:
    """OpenMP takes a count for each level of nesting, and ignores what is no number."""
    first = text.partition(b",")[0].strip()
    return int(first) if first.isdigit() else 0


def _blas_limit() -> int:
    """threadpoolctl finds pools by their files, and ours has none. So this follows the limit that it gives the BLAS."""
    count = (_blas() and _blas().get_num_threads()) or 0
    is_its_own = count >= _MOST_BLAS_THREADS or count in map(_outermost_count, blas_thread_settings())
    return 0 if is_its_own else count


@cache
def _blas() -> Any:
    pools = sys.modules["threadpoolctl"].ThreadpoolController().select(user_api="blas").lib_controllers
    return pools[0] if pools else None
