"""`driver_scenarios.py NAME STAND_IN LIBRARY PROGRAM` runs a linked library on a stand-in for a driver."""

import contextlib
import ctypes
import json
import os
import runpy
import struct
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

import tilewright
from tilewright.manifest.launches import FORMATS

name, stand_in, folder, program = sys.argv[1:]
c = ctypes.CDLL(program)
c.kernels_library.restype, c.tw_last_error.restype = ctypes.c_void_p, ctypes.c_char_p
STREAM, DEVICE_ERROR, OUT_OF_MEMORY = 0x77000, 3, 4


def gemm(target, m, n, k, *handles):
    return c.gpu_gemm(target.encode(), m, n, k, *map(ctypes.c_void_p, handles))


def hip():
    stand_ins = runpy.run_path(Path(__file__).parents[1] / "devices/hip_stand_in.py")
    driver = stand_ins["StandIn"](stand_in, folder)
    memory = driver.memories[1]
    driver.objects[STREAM] = 1, "stream"
    a, b = (np.random.default_rng(0).integers(-5, 6, shape).astype(np.float16) for shape in ((40, 35), (35, 33)))
    out = np.empty((40, 33), np.float16)
    addresses = [memory.allocate(each.nbytes, 0) for each in (a, b, out)]

    def multiply(expected=0):
        out[...] = np.nan
        for address, array in zip(addresses, (a, b, out), strict=True):
            memory.upload(address, array.ctypes.data, array.nbytes, 0)
        assert gemm("gfx942", 40, 33, 35, *addresses, STREAM) == expected, c.tw_last_error()
        assert (driver.current, driver.last_error, driver.capture_mode) == (0, 0, 0)

    def is_right():
        memory.download(out.ctypes.data, addresses[2], out.nbytes, 0)
        return (out == a.astype(np.float32) @ b).all()

    driver.failures = {"hipModuleLoadData": stand_ins["INVALID_IMAGE"]}
    multiply(DEVICE_ERROR)
    driver.failures, driver.capacity = {}, 0
    multiply(OUT_OF_MEMORY)
    assert not driver.launches
    driver.capacity, driver.capturing[STREAM] = 1 << 30, []
    multiply()
    assert not is_right()
    for work in driver.capturing.pop(STREAM):
        work()
    assert is_right()
    assert len(driver.launches) > 1  # these sizes need repacking
    assert {launch[:2] for launch in driver.launches} == {(1, STREAM)}
    driver.calls.clear()
    for _ in range(2):
        multiply()
        assert is_right()
    assert [driver.calls[each] for each in ("hipModuleLoadData", "hipMalloc", "hipStreamWaitEvent")] == [0, 1, 1]
    if not (child := os.fork()):
        os._exit(gemm("gfx942", 40, 33, 35, *addresses, STREAM) != DEVICE_ERROR or b"forked" not in c.tw_last_error())
    assert os.waitpid(child, 0)[1] == 0


def wide_types():
    driver = runpy.run_path(Path(__file__).parents[1] / "devices/hip_stand_in.py")["StandIn"](stand_in, folder)
    memory, driver.objects[STREAM] = driver.memories[1], (1, "stream")
    for dtype, kind, fraction, seen in ((b"f64", np.float64, 2.0**-40, 2.0**-40), (b"f32", np.float32, 2.0**-20, 0)):
        a, b, out = np.full((20, 3), 1 + fraction, kind), np.ones((3, 5), kind), np.full((20, 5), np.nan, kind)
        addresses = [memory.allocate(each.nbytes, 0) for each in (a, b, out)]
        for address, array in zip(addresses, (a, b, out), strict=True):
            memory.upload(address, array.ctypes.data, array.nbytes, 0)
        assert not c.gpu_wide_gemm(dtype, 20, 5, 3, *map(ctypes.c_void_p, (*addresses, STREAM))), c.tw_last_error()
        memory.download(out.ctypes.data, addresses[2], out.nbytes, 0)
        np.testing.assert_allclose(out, 1 + seen, rtol=np.finfo(kind).eps)


@contextlib.contextmanager
def printed():
    lines = []
    with tempfile.TemporaryFile() as file:
        os.dup2(file.fileno(), 1)
        yield lines
        file.seek(0)
        lines += map(json.loads, file)


def cuda():
    driver, lib = ctypes.CDLL(stand_in), tilewright.load(folder)
    counts = (ctypes.c_int * 16).in_dll(driver, "parameter_counts")
    launches, pushed, relaxed, allocated, result = (
        ctypes.c_int.in_dll(driver, each) for each in ("launches", "pushed", "relaxed", "allocated", "launch_result")
    )
    seen = set()
    for line in (
        "gemm m=4096 n=4096 k=512 dtype=f16 bias=1 alpha=0.3",
        "gemm m=64 n=64 k=16384 dtype=f16",
        "gemm m=61 n=67 k=71 dtype=f16",
        "conv n=4 c=64 k=64 image=14x14 filter=3 pad=1 stride=2 dtype=f16 layout=nhwc",
    ):
        solution, plan = lib.choose(line).solution, ctypes.c_void_p()
        addresses = {
            name: at << 40 for at, name in enumerate((*tilewright.parse_problem(line).operands, "workspace"), 1)
        }
        names = [ctypes.create_string_buffer(name.encode()) for name in addresses][:-1]
        pairs = zip(map(ctypes.addressof, names), addresses.values(), strict=False)
        buffers = b"".join(struct.pack("2Q", *pair) for pair in pairs)
        launches.value, counts[: len(solution.launches)] = 0, [len(each.arguments) for each in solution.launches]
        assert not c.tw_plan_create(ctypes.c_void_p(c.kernels_library()), line.encode(), None, ctypes.byref(plan))
        with printed() as calls:
            handles = map(ctypes.c_void_p, (addresses["workspace"], STREAM))
            assert not c.tw_plan_launch(plan, buffers, ctypes.c_size_t(len(names)), *handles), c.tw_last_error()
        maps = {each.pop("map"): each for each in calls if "map" in each}
        for wanted, made in zip(solution.launches, (each for each in calls if "symbol" in each), strict=True):
            check_launch(wanted, made, maps, addresses)
            seen |= {"cluster"} if made["cluster"] != [1, 1, 1] else set()
        seen |= {each["mode"] for each in maps.values()}
    assert seen == {"cluster", "tiled", "im2col"}
    counts[:] = [0] * 16
    check_capture(driver, lambda: gemm("h100", 61, 67, 71, 1 << 40, 2 << 40, 3 << 40, STREAM))
    with printed():
        for result.value, status in ((0, 0), (719, DEVICE_ERROR)):
            assert gemm("h100", 61, 67, 71, 1 << 40, 2 << 40, 3 << 40, STREAM) == status
            assert (pushed.value, relaxed.value, allocated.value) == (0, 0, 0)
    assert b"failed with CUDA_ERROR_STAND_IN" in c.tw_last_error()


def enable():
    """The CPU's tensors pass for a GPU's, since the stand-in reads none."""
    driver = ctypes.CDLL(stand_in)
    import torch

    from tilewright.arrays import torch_arrays
    from tilewright.devices import Location
    from tilewright.launch.bound import Call
    from tilewright.torch import compiled_launches, enable

    workspaces, by_python, launch = [], [], Call.launch
    torch_arrays.HOST, torch._C._cuda_getCurrentRawStream = Location("cuda", 0), lambda ordinal: STREAM + ordinal

    def workspace(size):
        workspaces.append(torch.empty(size, dtype=torch.uint8))
        return workspaces[-1]

    torch_arrays.TorchArrays.scratch = lambda *_: lambda size: (workspace(size), workspaces[-1].data_ptr())
    compiled_launches.allocator = lambda shape, *_: lambda: workspace(*shape)
    Call.launch = lambda *arguments: by_python.append(launch(*arguments))
    counts = (ctypes.c_int * 16).in_dll(driver, "parameter_counts")
    launches, pushed, result = (ctypes.c_int.in_dll(driver, each) for each in ("launches", "pushed", "launch_result"))
    lib, seen, functional = tilewright.load(folder), set(), torch.nn.functional

    def image(*shape):
        return torch.empty(shape, dtype=torch.float16, memory_format=torch.channels_last)

    def matrices(*shapes):
        return [torch.empty(shape, dtype=torch.float16) for shape in shapes]

    cases = {
        "gemm m=4096 n=4096 k=512 bias=1 alpha=0.3": (
            lambda a, b, bias: torch.addmm(bias, a, b, alpha=0.3),
            lambda: matrices((4096, 512), (512, 4096), 4096),
        ),
        "gemm m=64 n=64 k=16384": (torch.mm, lambda: matrices((64, 16384), (16384, 64))),
        "gemm m=61 n=67 k=71": (torch.mm, lambda: matrices((61, 71), (71, 67))),
        "conv n=4 c=64 k=64 image=14x14 filter=3 pad=1 stride=2 layout=nhwc": (
            lambda x, w: functional.conv2d(x, w, stride=2, padding=1),
            lambda: (image(4, 64, 14, 14), image(64, 64, 3, 3)),
        ),
    }
    with enable(lib) as routing:
        for line, (function, inputs) in cases.items():
            problem, kept = tilewright.parse_problem(f"{line} dtype=f16"), []
            solution = lib.choose(problem).solution
            counts[: len(solution.launches)] = [len(each.arguments) for each in solution.launches]
            # The first two calls are Python's, and so is one from a thread that has no context.
            for pushed.value, is_pythons in ((1, True), (1, True), (1, False), (0, True), (1, False)):
                launches.value, by_python[:] = 0, []
                ctypes.c_int.in_dll(driver, "is_python").value = is_pythons
                kept.append(tensors := inputs())  # so that each call has new addresses
                with printed() as calls:
                    kept.append(out := function(*tensors))
                assert bool(by_python) == is_pythons, (line, routing.reasons)
                given = zip((name for name in problem.operands if name != "out"), tensors, strict=True)
                buffers = {**dict(given), "out": out, "workspace": workspaces[-1] if workspaces else out}
                maps = {each.pop("map"): each for each in calls if "map" in each}
                for wanted, made in zip(solution.launches, (each for each in calls if "symbol" in each), strict=True):
                    check_launch(wanted, made, maps, {name: each.data_ptr() for name, each in buffers.items()})
                    seen |= {"cluster"} if made["cluster"] != [1, 1, 1] else set()
                seen |= {each["mode"] for each in maps.values()} | ({"workspace"} if workspaces else set())
        assert seen == {"cluster", "tiled", "im2col", "workspace"} and routing.taken.total() == 20
        counts[:], tensors = [0] * 16, matrices((61, 71), (71, 67))
        for pushed.value, is_pythons in ((0, True), (1, False)):
            ctypes.c_int.in_dll(driver, "is_python").value, by_python[:] = is_pythons, []
            check_capture(driver, lambda: torch.mm(*tensors))
            assert bool(by_python) == is_pythons
        result.value = 719
        with (
            printed(),
            pytest.raises(tilewright.DeviceError, match=r"launch of \w+ failed with CUDA_ERROR_LAUNCH_FAILED"),
        ):
            torch.mm(*tensors)
        assert not by_python


def check_capture(driver, call):
    """In a graph, a launch is dependent only if it follows one of ours. The call has several launches."""
    capturing, last_node = ctypes.c_int.in_dll(driver, "capturing"), ctypes.c_size_t.in_dll(driver, "last_node")
    for capturing.value, foreign_kernels, is_dependent in ((1, 1, 0), (1, 0, 1), (1, 1, 0), (0, 1, 1)):
        last_node.value += foreign_kernels
        with printed() as calls:
            call()
        first, *others = (each["dependent"] for each in calls if "symbol" in each)
        assert first == is_dependent and set(others) == {1}


def check_launch(wanted, made, maps, addresses):
    keys = ("symbol", "grid", "block", "cluster", "shared_bytes")
    assert {key: made[key] for key in keys} == {key: wanted.to_json()[key] for key in keys}
    assert (made["stream"], made["dependent"]) == (STREAM, wanted.attributes.get("dependent_launch", 0))
    for at, argument in enumerate(wanted.arguments):
        content = bytes(made[str(at)])
        address = 0 if argument.slot is None else addresses[argument.buffer] + argument.byte_offset
        if argument.type != "tensor_map":
            value = address if argument.type == "pointer" else argument.value
            assert content.startswith(struct.pack(FORMATS[argument.type], value)), argument
        elif address:
            assert maps[content[0]] == json.loads(json.dumps({**argument.value, "address": address}))
        else:
            assert not any(content)


globals()[name]()
