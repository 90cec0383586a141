import ctypes
import errno
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from tilewright.devices.cpu import CpuDevice, load_shared_object
from tilewright_codegen.compile import compile_source
from tilewright_codegen.kernels.cpu_packed import pool_source

PROBES = """
extern "C" {
int gettid();
int sched_yield();
long time(long*);

struct Record { long runs, thread, scratch, half_of_tiny; };
struct Probe { long wait_for, arrived; Record records[1]; };

// Stays in a block until `wait_for` blocks have begun, which takes as many threads.
void record(Probe* probe, long block, char* scratch) {
    __atomic_fetch_add(&probe->arrived, 1, __ATOMIC_SEQ_CST);
    const long deadline = time(0) + 20;
    while (__atomic_load_n(&probe->arrived, __ATOMIC_SEQ_CST) < probe->wait_for && time(0) < deadline) sched_yield();
    volatile float tiny = 0x1p-126f;
    Record& own = probe->records[block];
    __atomic_fetch_add(&own.runs, 1, __ATOMIC_SEQ_CST);
    own.thread = gettid();
    own.scratch = (long)scratch;
    own.half_of_tiny = __builtin_bit_cast(int, tiny * 0.5f);
}
}
"""
RECORD = np.dtype([(name, "i8") for name in ("runs", "thread", "scratch", "half_of_tiny")])


@pytest.fixture(scope="module")
def launch():
    """Runs the probe on a pool of its own, and gives each block's record."""
    target = CpuDevice().targets[0]
    pool, probes = (load_shared_object(compile_source(s, target, imports=True).data) for s in (pool_source(), PROBES))

    def run(blocks, threads, wait_for=0, scratch=1000, status=0):
        probe = np.zeros(2 + 4 * blocks, np.int64)
        probe[0] = wait_for
        sizes = ctypes.c_int64(blocks), ctypes.c_int64(scratch)
        assert pool.tw_pool_v1_launch(probes.record, ctypes.c_void_p(probe.ctypes.data), *sizes, threads) == status
        return probe[2:].view(RECORD)

    return run


def workers_of(records):
    return set(records["thread"].tolist()) - {threading.get_native_id()}


@pytest.mark.parametrize(("blocks", "threads"), [(0, 4), (1, 4), (5, 1), (3, 8), (10_000, 3)])
def test_each_block_runs_once_on_no_more_threads_than_allowed(launch, blocks, threads):
    records = launch(blocks, threads)
    assert (records["runs"] == 1).all()
    assert len(workers_of(records)) < threads


@pytest.mark.parametrize("scratch", [1, 3 << 20])
def test_every_thread_joins_in_with_aligned_scratch_of_its_own(launch, scratch):
    records = launch(9, 9, wait_for=9, scratch=scratch)
    assert len(workers_of(records)) == 8
    assert (records["scratch"] % 64 == 0).all()
    assert np.diff(np.sort(records["scratch"])).min() >= scratch


def test_one_set_of_workers_serves_every_caller(launch):
    with ThreadPoolExecutor(1) as other:
        theirs = other.submit(lambda: workers_of(launch(3, 3, wait_for=3))).result()
    assert theirs == workers_of(launch(3, 3, wait_for=3))


def test_callers_may_overlap(launch):
    with ThreadPoolExecutor(6) as callers:
        results = callers.map(lambda turn: launch(1 + turn % 300, 1 + turn % 4), range(1500))
        assert all((records["runs"] == 1).all() for records in results)


def test_idle_workers_sleep_and_wake_again(launch):
    workers = workers_of(launch(5, 5, wait_for=5))

    def states():
        return {Path(f"/proc/self/task/{each}/stat").read_text().rpartition(") ")[2][0] for each in workers}

    deadline = time.monotonic() + 20
    while states() != {"S"} and time.monotonic() < deadline:
        time.sleep(0.01)
    assert states() == {"S"}
    assert workers_of(launch(5, 5, wait_for=5)) == workers


def test_workers_follow_the_affinity_of_the_caller(launch):
    allowed = os.sched_getaffinity(0)
    if len(allowed) < 2:
        pytest.skip("needs two CPUs")
    try:
        for cpus in ({min(allowed)}, {max(allowed)}, {min(allowed), max(allowed)}):
            os.sched_setaffinity(0, cpus)
            assert [os.sched_getaffinity(each) for each in workers_of(launch(3, 3, wait_for=3))] == [cpus, cpus]
        (worker,) = workers_of(launch(2, 2, wait_for=2))  # with a CPU for each, it keeps off the caller's
        assert os.sched_getaffinity(worker) in ({min(allowed)}, {max(allowed)})
    finally:
        os.sched_setaffinity(0, allowed)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_forked_during_a_launch_gets_workers_of_its_own(launch):
    stop = threading.Event()

    def keep_busy():
        while not stop.is_set():
            launch(20_000, 2)

    with ThreadPoolExecutor(1) as background:
        busy = background.submit(keep_busy)
        try:
            for _ in range(5):
                if (child := os.fork()) == 0:
                    try:
                        os._exit(len(workers_of(launch(3, 3, wait_for=3))))
                    finally:
                        os._exit(99)
                assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2
        finally:
            stop.set()
        busy.result()


def test_the_callers_flush_to_zero_neither_reaches_a_kernel_nor_is_lost(launch):
    torch = pytest.importorskip("torch")
    assert torch.set_flush_denormal(True)
    try:
        assert launch(2, 2, wait_for=2)["half_of_tiny"].tolist() == [1 << 22, 1 << 22]
        assert (np.full(1, 2.0**-126, np.float32) / 2).view(np.int32) == 0
    finally:
        torch.set_flush_denormal(False)


def test_a_lack_of_memory_runs_nothing_and_leaves_the_pool_usable(launch):
    assert not launch(4, 2, scratch=1 << 60, status=errno.ENOMEM)["runs"].any()
    assert (launch(4, 2, wait_for=2)["runs"] == 1).all()


@pytest.mark.parametrize("target", ["cpu-avx2", "cpu-neon"])
def test_it_compiles_for_both_architectures(target, tmp_path):
    gcc = tmp_path / "usr/lib/gcc/aarch64-linux-gnu/12"  # finding one, as on Arm, changes clang's defaults
    gcc.mkdir(parents=True)
    (gcc / "crtbegin.o").touch()
    binary = compile_source(pool_source(), target, flags=[f"--sysroot={tmp_path}"], imports=True)
    assert list(binary.kernels) == ["tw_pool_v1_launch", "tw_pool_v1_borrow"]
    assert "__aarch64_" not in binary.assembly  # helpers of libgcc, which a process need not have
