"""The vendors' libraries that `bench` times beside ours, on the same memory: NumPy's BLAS, and PyTorch."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from tilewright import ConvProblem, Error, GemmProblem
from tilewright.devices import HOST, Device
from tilewright.dtypes import ARRAY_NAMES, ITEMSIZE
from tilewright.ops.conv.call import ungrouped
from tilewright.problems import BUFFERS, Operand

from .stage import Staged
from .timing import Contender, Stopwatch


class NoPeer(Error):
    """The peer is not installed, or has no call for the problem."""


@dataclass(frozen=True)
class Peer:
    """The stopwatch is the one that can time this peer. It times our side too."""

    name: str
    call: Contender
    stopwatch: Stopwatch


def peer_for(staged: Staged, device: Device) -> Peer:
    problem = staged.problem
    if device.place == HOST and isinstance(problem, GemmProblem):
        return _numpy(staged, device)
    torch = _torch(device)
    if any(stride < 0 or 0 in each.shape for each in problem.operands.values() for stride in each.strides):
        raise NoPeer("PyTorch is not timed on negative strides or empty operands")
    tensors = _tensors(torch, staged, device)
    name, call = _torch_gemm(torch, problem) if isinstance(problem, GemmProblem) else _torch_conv(torch, problem)
    results: list[object] = [None] * len(tensors)  # kept, so that a call that allocates its output rotates it too

    def contender(index: int, _stream: int) -> None:
        results[index] = call(**tensors[index])

    try:
        contender(0, 0)  # cuDNN searches here, outside any capture
    except (RuntimeError, TypeError, ValueError) as error:
        raise NoPeer(f"{name} refuses the problem: {str(error).splitlines()[0]}") from None
    return Peer(name, contender, device.stopwatch if device.place == HOST else partial(_graph_stopwatch, torch))


def host_arrays(staged: Staged) -> dict[str, Any]:
    """A GEMM's operands on the CPU as NumPy arrays, with no batch axis unless there are batches."""
    arrays = {name: each.host_view(staged.sets[0][name]) for name, each in staged.problem.operands.items()}
    return {name: array[0] if array.ndim == 3 and len(array) == 1 else array for name, array in arrays.items()}


def _numpy(staged: Staged, device: Device) -> Peer:
    """The bare product. BLAS has no narrow types, so those are timed in f32."""
    threadpool_limits(device.units, "blas")
    arrays = host_arrays(staged)
    a, b, out = (arrays[name].astype(np.float32, copy=False) for name in ("a", "b", "out"))
    name = "numpy.matmul" if staged.problem.dtype == "f32" else "numpy.matmul in f32"
    return Peer(name, lambda _index, _stream: np.matmul(a, b, out=out), device.stopwatch)


def _torch(device: Device) -> Any:
    try:
        import torch
    except ImportError:
        raise NoPeer("PyTorch is not installed") from None
    if device.place == HOST:
        torch.set_num_threads(device.units)
    elif not torch.cuda.is_available():
        raise NoPeer("this PyTorch has no GPU support")
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cuda.matmul.allow_tf32 = False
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
        shape, strides = _torch_axes(staged, name, operand)
        for tensors, addresses in zip(sets, staged.sets, strict=True):
            tensors[name] = elements.as_strided(shape, strides, (addresses[name] - first) // ITEMSIZE[operand.dtype])
    return sets


def _torch_axes(staged: Staged, name: str, operand: Operand) -> tuple[tuple[int, ...], tuple[int, ...]]:
    problem = staged.problem
    if len(operand.shape) == 1:
        return operand.shape, operand.strides
    if isinstance(problem, GemmProblem):
        skipped = 1 if problem.batch == 1 else 0
        return operand.shape[skipped:], operand.strides[skipped:]
    tensor = next(tensor for tensor, buffer in BUFFERS[problem.direction].items() if buffer == name)
    return ungrouped(tensor, operand, "nchw")[:2]


def _torch_gemm(torch: Any, problem: GemmProblem) -> tuple[str, Callable[..., object]]:
    """The one call that does the whole problem."""
    alpha, beta, activation, bias = problem.alpha, problem.beta, problem.activation, problem.bias
    plain = alpha == 1 and not beta and activation == "none"
    if problem.dtype.startswith("f8") and plain:
        one, out_dtype = torch.ones((), device="cuda"), getattr(torch, ARRAY_NAMES[problem.out_dtype])

        def scaled(a: Any, b: Any, out: Any, bias: Any = None, scale_a: Any = one, scale_b: Any = one) -> object:
            scales = scale_a.view(-1, 1), scale_b.view(1, -1)
            return torch._scaled_mm(a, b, *scales, bias, out_dtype=out_dtype, use_fast_accum=False, out=out)

        return "torch._scaled_mm", scaled
    if (problem.dtype, problem.out_dtype) == ("i8", "i32") and plain:
        return "torch._int_mm", lambda a, b, out: torch._int_mm(a, b, out=out)
    if plain and not bias:
        name = "mm" if problem.batch == 1 else "bmm"
        wider = (
            {} if problem.out_dtype == problem.dtype else {"out_dtype": getattr(torch, ARRAY_NAMES[problem.out_dtype])}
        )
        return f"torch.{name}", lambda a, b, out: getattr(torch, name)(a, b, out=out, **wider)
    if activation == "none" and not (bias and beta):
        name = "addmm" if problem.batch == 1 else "baddbmm"
        options = {"alpha": alpha, "beta": 1 if bias else beta}
        add = getattr(torch, name)
        return f"torch.{name}", lambda a, b, out, bias=None: add(
            out if bias is None else bias, a, b, out=out, **options
        )
    if activation in ("relu", "gelu", "gelu_tanh") and bias and not beta:
        fused = partial(torch._addmm_activation, alpha=alpha, use_gelu=activation != "relu")
        return "torch._addmm_activation", lambda a, b, out, bias: fused(bias, a, b, out=out)
    raise NoPeer("PyTorch has no single call with this epilogue")


def _torch_conv(torch: Any, problem: ConvProblem) -> tuple[str, Callable[..., object]]:
    """An activation is left out, to the peer's advantage."""
    if problem.pad != problem.pad_end or (problem.layout == "gnhwc" and problem.groups > 1):
        raise NoPeer("PyTorch takes neither uneven padding nor groups outermost")
    window = problem.stride, problem.pad, problem.dilation, False, (0,) * len(problem.image), problem.groups
    if problem.direction == "forward":
        return "torch.convolution", lambda x, w, out, bias=None: torch.convolution(x, w, bias, *window)
    backward, name = torch.ops.aten.convolution_backward, "aten.convolution_backward"
    if problem.direction == "backward_data":
        return name, lambda dy, w, out: backward(dy, out, w, None, *window, (True, False, False))
    return name, lambda x, dy, out: backward(dy, x, out, None, *window, (False, True, False))


@contextmanager
def _graph_stopwatch(torch: Any, enqueue: Callable[[int], None]) -> Iterator[Callable[[], float]]:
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
