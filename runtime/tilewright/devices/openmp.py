"""Lends PyTorch's OpenMP threads to the CPU's pool, since two sets of spinning threads halve a model's speed."""

import ctypes
import os
import sys
from functools import cache
from pathlib import Path

from .base import function_address

#: In the order of the pool's struct `OpenMp`.
_FUNCTIONS = ("GOMP_parallel", "omp_get_max_threads", "omp_get_level", "omp_get_thread_num", "omp_pause_resource_all")
_BORROW = "tw_pool_v1_borrow"
#: A packed wheel has a copy of this package, under another name.
_BRIDGES = ("tilewright.torch", f"{__package__.rpartition('.')[0]}.torch")
_FORKED_WITHOUT_EXEC = 0x40  # among a process's flags in proc(5)


def share_threads_with_pytorch() -> None:
    """Does nothing until a program uses our PyTorch package. The pool is loaded."""
    if any(name in sys.modules for name in _BRIDGES):
        _lend()


@cache
def _lend() -> None:
    process = ctypes.CDLL(None)
    spins = os.environ.get("OMP_WAIT_POLICY", "").strip().lower() != "passive"
    # An older library's pool cannot borrow. A team that a fork has left behind would never answer.
    if spins and all(hasattr(process, name) for name in (_BORROW, *_FUNCTIONS)) and not _is_forked():
        addresses = [function_address(process[name]) for name in _FUNCTIONS]
        process[_BORROW]((ctypes.c_void_p * len(addresses))(*addresses))


def _is_forked() -> bool:
    flags = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]
    return bool(int(flags) & _FORKED_WITHOUT_EXEC)
