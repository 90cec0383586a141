"""`hip_scenarios.py NAME STAND_IN LIBRARY` runs one scenario. Each needs a process of its own to load HIP into."""

import ctypes
import math
import os
import shutil
import sys
import tempfile

import hip_stand_in
import numpy as np
import pytest

import tilewright
from tilewright.devices import devices_of, driver_versions, native_targets

name, stand_in_path, folder = sys.argv[1:]
lib = tilewright.load(folder)
a, b = (np.random.default_rng(0).integers(-5, 6, shape).astype(np.float16) for shape in ((70, 67), (67, 33)))


def multiply(**options):
    np.testing.assert_array_equal(lib.gemm(a, b, target="gfx942", **options), a.astype(np.float32) @ b)


def gemm():
    hip = hip_stand_in.StandIn(stand_in_path, folder)
    assert native_targets()[1:] == ["gfx1100", "gfx942"]
    assert driver_versions("hip") == "HIP 6.4"
    device = devices_of("hip")[1]
    assert (device.name, device.units, device.shared_limit) == ("Stand-in Instinct", 228, 65536)

    multiply()
    assert len(hip.launches) > 1  # these sizes need repacking
    assert {launch[:2] for launch in hip.launches} == {(1, 0)}
    assert hip.current == 0
    loads, buffers = hip.calls["hipModuleLoadData"], hip.memories[1].buffers
    multiply()
    assert hip.memories[1].buffers == buffers
    stream = 0x77000
    hip.objects[stream] = 1, "stream"
    multiply(stream=stream)
    assert hip.launches[-1][:2] == (1, stream)
    assert hip.calls["hipModuleLoadData"] == loads

    plan = lib.plan("gemm m=32 n=32 k=32 dtype=f16", "gfx942")
    addresses = {name: device.allocate(2048, 0) for name in ("a", "b", "out")}
    ones, result = np.ones((32, 32), np.float16), np.empty((32, 32), np.float16)
    device.upload(addresses["a"], ones.ctypes.data, 2048, 0)
    device.copy(addresses["b"], addresses["a"], 2048, 0)
    handles = set(hip.objects)
    with device.stopwatch(lambda stream: plan.launch(addresses, stream)) as seconds:
        assert seconds() > 0
    device.download(result.ctypes.data, addresses["out"], 2048, 0)
    assert (result == 32).all()
    assert set(hip.objects) == handles


def memory():
    hip = hip_stand_in.StandIn(stand_in_path, folder)
    device, stream = devices_of("hip")[1], 0x77000
    hip.objects[stream] = 1, "stream"

    block = device.allocate(1000, stream)
    assert device.allocate(1000, stream) != block
    device.free(block, stream)
    assert block not in (device.allocate(1000, 0), device.allocate(1001, stream), device.allocate(10, stream))
    assert not hip.waits
    assert device.allocate(900, stream) == block
    assert hip.waits == [(stream, stream)]

    in_use = len(hip.memories[1].buffers)
    for size in range(1, 200):
        device.free(device.allocate(size, 0), 0)
    assert len(hip.memories[1].buffers) <= in_use + 64
    hip.capacity = 10_000  # enough only without what is kept
    device.allocate(5000, 0)
    assert len(hip.memories[1].buffers) == in_use + 1
    assert list(hip.objects) == [stream]  # no event is left

    def borrow(capturing):
        device.free(device.allocate(100, capturing), capturing)

    with device.stopwatch(borrow):
        assert (hip.calls["hipMallocAsync"], hip.calls["hipFreeAsync"]) == (1, 1)
    assert hip.current == 0


def gpu_memory(size):
    """On the second GPU. The stand-in's memory is the host's, so NumPy and PyTorch can view it."""
    return (ctypes.c_char * size).from_address(devices_of("hip")[1].allocate(size, 0))


class RocmArray:
    """Exports GPU memory by DLPack."""

    def __init__(self, values):
        self.view = np.frombuffer(gpu_memory(values.nbytes), values.dtype).reshape(values.shape)
        self.view[...] = values

    def __dlpack_device__(self):
        return 10, 1

    def __dlpack__(self, stream, max_version):
        return self.view.__dlpack__(max_version=max_version)


def arrays_on_the_gpu():
    hip = hip_stand_in.StandIn(stand_in_path, folder)
    out = RocmArray(np.zeros((70, 33), np.float16))
    lib.gemm(RocmArray(a), RocmArray(b), out=out)
    np.testing.assert_array_equal(out.view, a.astype(np.float32) @ b)
    assert (hip.launches[-1][0], hip.current, hip.calls["hipMemcpyAsync"]) == (1, 0, 0)
    with pytest.raises(tilewright.ArgumentError, match="does not run gfx1100"):
        lib.gemm(RocmArray(a), RocmArray(b), out=out, target="gfx1100")


def torch_tensors():
    """PyTorch's build for the CPU plays the one for ROCm, whose tensors say `cuda` and which has a HIP version."""
    import torch

    hip, gpu, stream = hip_stand_in.StandIn(stand_in_path, folder), torch.device("cuda", 1), 0x55000
    hip.objects[stream] = 1, "stream"

    class RocmTensor(torch.Tensor):
        device, is_cuda = gpu, True

        def new_empty_strided(self, shape, strides, dtype):
            return empty(math.prod(shape), dtype, gpu).as_strided(shape, strides)

    def empty(size, dtype, device):
        assert device == gpu
        return torch.frombuffer(gpu_memory(size * dtype.itemsize), dtype=dtype).as_subclass(RocmTensor)

    x, y = (empty(each.size, torch.float16, gpu).view(each.shape).copy_(torch.from_numpy(each)) for each in (a, b))
    torch.version.hip, torch.empty = "7.0", empty
    torch._C._cuda_getCurrentRawStream = {1: stream}.__getitem__

    product = lib.gemm(x, y)
    assert type(product) is RocmTensor
    np.testing.assert_array_equal(product.tolist(), a.astype(np.float32) @ b)
    assert len(hip.launches) > 1  # through a workspace, which is PyTorch's
    assert {launch[:2] for launch in hip.launches} == {(1, stream)}
    assert (hip.current, hip.calls["hipMemcpyAsync"], hip.calls["hipEventRecord"]) == (0, 0, 0)


def failures():
    hip = hip_stand_in.StandIn(stand_in_path, folder)
    for function, status, message in (
        ("hipGetDeviceCount", hip_stand_in.NO_DEVICE, "sees no AMD GPU .*rocminfo"),
        ("hipModuleLoadData", hip_stand_in.INVALID_IMAGE, r"loading .*\.hsaco on Stand-in Instinct .*InvalidImage"),
        ("hipMalloc", hip_stand_in.OUT_OF_MEMORY, "allocating 4,620 bytes .*(OutOfMemory|MemoryAllocation)"),
        ("hipModuleLaunchKernel", hip_stand_in.LAUNCH_FAILURE, "the launch of .*hipErrorLaunchFailure"),
        ("hipStreamSynchronize", hip_stand_in.LAUNCH_FAILURE, "hipStreamSynchronize failed"),
    ):
        hip.failures = {function: status}
        out = np.full((70, 33), 7, np.float16)
        with pytest.raises(tilewright.DeviceError, match=message):
            multiply(out=out)
        assert (out == 7).all()
        assert hip.current == 0
    assert not hip.last_error
    hip.failures, hip.capacity = {}, 0
    with pytest.raises(tilewright.DeviceError, match="allocating"):
        devices_of("hip")[1].allocate(2**20, 0)
    assert not hip.memories[1].buffers  # the failed calls hold none
    hip.capacity = math.inf
    multiply()

    if not os.fork():
        with pytest.raises(tilewright.DeviceError, match="forked"):
            multiply()
        os._exit(0)
    assert os.wait()[1] == 0


def private_runtime():
    """As after `import torch` on ROCm: a runtime is loaded, and hip-python by itself would open another."""
    with tempfile.TemporaryDirectory() as private:
        hip = hip_stand_in.StandIn(shutil.copy(stand_in_path, f"{private}/libamdhip64.so.7"), folder)
        multiply()
        assert hip.launches

        ctypes.CDLL(shutil.copy(stand_in_path, f"{private}/libamdhip64.so.6"))
        with pytest.raises(tilewright.DeviceError, match="two HIP runtimes"):
            lib.gemm(a, b, target="gfx1100")


def old_runtime():
    hip = hip_stand_in.StandIn(stand_in_path, folder)
    hip.version = 50731921
    with pytest.raises(tilewright.DeviceError, match=r"version 5\.7; install ROCm 6\.0"):
        multiply()


def no_runtime():
    with pytest.raises(tilewright.DeviceError, match=r"Install ROCm.*--emulate"):
        multiply()
    assert not [target for target in native_targets() if target.startswith("gfx")]


globals()[name]()
