"""Keeps gradients from a GPU whose matrix instructions would flush them to zero."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..arrays.torch_arrays import location_of
from ..library import Library

#: Their matrix instructions read an f16 below 2^-14 as zero, and gradients are often that small. In a backward pass,
#: PyTorch has rocBLAS and MIOpen use other instructions there.
_FLUSHING_TARGETS = frozenset(("gfx90a",))

REASON = "this GPU's matrix instructions would flush small f16 gradients to zero"


def flushes(library: Library, tensor: Tensor) -> bool:
    """Whether the library's kernels for this tensor's type and device lose subnormal inputs."""
    if tensor.dtype != torch.float16 or _FLUSHING_TARGETS.isdisjoint(library.manifest.targets):
        return False
    return library.sites.for_arrays(location_of(tensor), None)[0].target in _FLUSHING_TARGETS


def in_backward_pass() -> bool:
    return bool(torch._C._current_graph_task_id() != -1)


class ByPyTorch:
    """Stands in for a library in the custom operators. It works in f32, which no target flushes."""

    @staticmethod
    def gemm(a: Tensor, b: Tensor, *, out: Tensor, alpha: float = 1.0, bias: Tensor | None = None) -> None:
        with _exactly(out):
            out.copy_(alpha * (a.float() @ b.float()) + (0 if bias is None else bias))

    @staticmethod
    def conv(x: Tensor, weight: Tensor, *, out: Tensor, bias: Tensor | None, **window: Any) -> None:
        with _exactly(out):
            bias = None if bias is None else bias.float()
            out.copy_(torch.convolution(_padded(x, window), weight.float(), bias, *_unpadded(window)))

    @staticmethod
    def conv_transpose(x: Tensor, weight: Tensor, *, out: Tensor, bias: Tensor | None, **window: Any) -> None:
        stride, zeros, dilation, _, _, groups = _unpadded(window)
        with _exactly(out):
            bias = None if bias is None else bias.float()
            settings = stride, zeros, dilation, True, window["output_padding"], groups
            whole = torch.convolution(x.float(), weight.float(), bias, *settings)
            out.copy_(torch.nn.functional.pad(whole, [-pad for pad in _pads(window)]))

    @staticmethod
    def conv_backward_data(dy: Tensor, weight: Tensor, shape: Sequence[int], *, out: Tensor, **window: Any) -> None:
        whole = _gradients(dy, _padded(out, window), weight, window, (True, False, False))[0]
        out.copy_(torch.nn.functional.pad(whole, [-pad for pad in _pads(window)]))

    @staticmethod
    def conv_backward_weight(x: Tensor, dy: Tensor, shape: Sequence[int], *, out: Tensor, **window: Any) -> None:
        out.copy_(_gradients(dy, _padded(x, window), out, window, (False, True, False))[1])


def _exactly(like: Tensor) -> Any:
    return torch.autocast(like.device.type, enabled=False)


def _gradients(dy: Tensor, x: Tensor, weight: Tensor, window: dict[str, Any], wanted: tuple[bool, ...]) -> Any:
    return torch.ops.aten.convolution_backward(dy.float(), x, weight.float(), None, *_unpadded(window), wanted)


def _padded(x: Tensor, window: dict[str, Any]) -> Tensor:
    return torch.nn.functional.pad(x.float(), _pads(window))


def _pads(window: dict[str, Any]) -> list[int]:
    return [pad for pair in reversed(window["padding"]) for pad in pair]


def _unpadded(window: dict[str, Any]) -> tuple[Any, ...]:
    zeros = [0] * len(window["stride"])
    return window["stride"], zeros, window["dilation"], False, zeros, window["groups"]
