"""Beside PyTorch, CPU kernels run on its OpenMP threads, and a fork still works."""

import os
import subprocess
import sys

import pytest

pytest.importorskip("torch")

SPEC = """
version: 1
op: gemm
kernel: cpu_packed
targets: [cpu]
dtypes: [f32]
specializations: [mnk_padding]
tiles: [{m: 96, n: 256, k: 256}]
"""
PROGRAM = """
import os, sys, threading, torch, tilewright.torch

def threads():
    return len(os.listdir("/proc/self/task"))

def new_threads_of_a_product():
    before = threads()
    assert (lib.gemm(tiny, ones).numpy() == 2.0**-121).all()
    return threads() - before

def in_child(function):
    if not (child := os.fork()):
        os._exit(not function())
    return os.waitpid(child, 0)[1] == 0

torch.set_num_threads(3)
os.environ["TILEWRIGHT_NUM_THREADS"] = "3"
lib, ones, tiny = tilewright.load(sys.argv[1]), torch.ones(512, 512), torch.full((512, 512), 2.0**-130)
assert in_child(lambda: new_threads_of_a_product() == 2)  # it inherits a team with no threads

torch.set_flush_denormal(True)
torch.set_num_threads(5)
ones.sum()  # two new threads, which flush
torch.set_flush_denormal(False)
print(new_threads_of_a_product())
assert in_child(lambda: new_threads_of_a_product() > 0)
new_threads_of_a_product()
assert torch.get_num_threads() == 5
"""


@pytest.mark.parametrize(("policy", "own_workers"), [("", 0), ("passive", 2)])
def test_the_pool_starts_workers_only_where_pytorchs_do_not_spin(build_folder, policy, own_workers):
    variables = {name: value for name, value in os.environ.items() if name != "OMP_WAIT_POLICY"}
    variables |= {"OMP_WAIT_POLICY": policy} if policy else {}
    output = subprocess.check_output([sys.executable, "-c", PROGRAM, build_folder(SPEC)], env=variables, timeout=120)
    assert int(output) == own_workers
