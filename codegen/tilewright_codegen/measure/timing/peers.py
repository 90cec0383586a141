"""The vendors' libraries that `bench` times beside ours, on the same memory: NumPy's BLAS, and PyTorch."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

from threadpoolctl import threadpool_limits

from tilewright import Problem
from tilewright.devices import HOST, Device
from tilewright.dtypes import ARRAY_NAMES, ITEMSIZE, TF32
from tilewright.weights import Storage

from ...ops import lowering_of
from ...ops.peers import NamedCall, NoPeer
from ..verification.stage import Stage, Staged
from .interleaving import Contender, Stopwatch
from .torch_formulas import torch_program


@dataclass(frozen=True)
class Peer:
    """The stopwatch is the one that can time this peer. It times our side too."""

    name: str
    call: Contender
    stopwatch: Stopwatch


def peer_for(staged: Staged, device: Device, *, prefers_numpy: bool = True) -> Peer:
    problem = staged.problem
    if problem.weight:
        return _dense_peer(staged, device)
    peers = lowering_of(problem.op).peers
    if prefers_numpy and device.place == HOST and peers.numpy and not peers.in_steps(problem):
        threadpool_limits(device.units, "blas")
        name, numpy_call = peers.numpy.call(problem, peers.numpy.arrays(problem, staged.sets[0]))
        return Peer(name, lambda _index, _stream: numpy_call(), device.stopwatch)
    if problem.block_scales and peers.in_steps(problem):
        raise NoPeer("PyTorch is timed on block scales only where it has one call for the problem")
    torch = _torch(device, problem.precision == TF32)
    if any(stride < 0 or 0 in each.shape for each in problem.operands.values() for stride in each.strides):
        raise NoPeer("PyTorch is not timed on negative strides or empty operands")
    tensors = _tensors(torch, staged, device)
    name, call = _in_steps(torch, problem, device) if peers.in_steps(problem) else peers.torch_call(torch, problem)
    results: list[object] = [None] * len(tensors)  # kept, so that a call that allocates its output rotates it too

    def contender(index: int, _stream: int) -> None:
        results[index] = call(**tensors[index])

    try:
        contender(0, 0)  # cuDNN searches here, and torch.compile compiles, outside any capture
    except (RuntimeError, TypeError, ValueError) as error:
        raise NoPeer(f"{name} refuses the problem: {str(error).splitlines()[0]}") from None
    return Peer(name, contender, device.stopwatch if device.place == HOST else partial(graph_stopwatch, torch))


def _dense_peer(staged: Staged, device: Device) -> Peer:
    """The same product before quantisation, with a linear layer's weight, in memory of its own."""
    layout = staged.problem.layout
    keys = {**Storage("")._asdict(), "layout": "cc" if len(layout) == 2 else f"{layout[0]}c{layout[2]}"}
    if staged.problem.block_scales:
        keys["scale_b"] = "block"
    peer = peer_for(_dense_stage(device).place(staged.problem.replace(**keys), len(staged.sets)), device)
    return replace(peer, name=f"{peer.name} on dense weights")


_dense_stage: Callable[..., Stage] = cache(Stage)


def _in_steps(torch: Any, problem: Problem, device: Device) -> NamedCall:
    """On a GPU, `torch.compile` fuses all that follows the product."""
    program, name = torch_program(torch, problem), "eager PyTorch"
    if device.place != HOST:
        program, name = torch.compile(program, dynamic=False, fullgraph=True), "torch.compile"
    return name, lambda **tensors: program(*tensors.values())


def _torch(device: Device, allows_tf32: bool) -> Any:
    try:
        import torch
    except ImportError:
        raise NoPeer("PyTorch is not installed") from None
    if device.place == HOST:
        torch.set_num_threads(device.units)
    elif not torch.cuda.is_available():
        raise NoPeer("this PyTorch has no GPU support")
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = allows_tf32
    torch.backends.cuda.matmul.allow_tf32 = allows_tf32
    return torch


def _tensors(torch: Any, staged: Staged, device: Device) -> list[dict[str, Any]]:
    """Each set of operands as tensors, with the axes that PyTorch's functions take."""
    sets: list[dict[str, Any]] = [{} for _ in staged.sets]
    for name, operand in staged.problem.operands.items():
        first = staged.sets[0][name]
        size = staged.sets[-1][name] + operand.span()[1] - first
        if device.place == HOST:
            raw = torch.frombuffer((ctypes.c_uint8 * size).from_address(first), dtype=torch.uint8)
        else:
            interface = {"version": 2, "shape": (size,), "typestr": "|u1", "data": (first, False)}
            raw = torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device="cuda")
        elements = raw.view(getattr(torch, ARRAY_NAMES[operand.dtype]))
        shape, strides = lowering_of(staged.problem.op).peers.torch_axes(staged.problem, name)
        for tensors, addresses in zip(sets, staged.sets, strict=True):
            tensors[name] = elements.as_strided(
                shape, strides, (addresses[name] - first) // ITEMSIZE[operand.dtype]
            ).detach()
    return sets


@contextmanager
def graph_stopwatch(torch: Any, enqueue: Callable[[int], None]) -> Iterator[Callable[[], float]]:
    """PyTorch's own capture, in which its calls may allocate."""
    graph, stream = torch.cuda.CUDAGraph(), _capture_stream(torch)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        graph.capture_begin(capture_error_mode="relaxed")
        try:
            enqueue(stream.cuda_stream)
        finally:
            graph.capture_end()
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))

    def seconds() -> float:
        graph.replay()  # keeps the GPU busy while the host submits the timed replay
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1000

    yield seconds
    graph.reset()
    torch.cuda.empty_cache()


@cache
def _capture_stream(torch: Any) -> Any:
    """One stream for all captures, on which cuBLAS has made its workspace already."""
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        square = torch.ones(64, 64, device="cuda", dtype=torch.float16)
        torch.addmm(square[0], square @ square, square)
    return stream
