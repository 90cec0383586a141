"""`linear`, `matmul` and the convolutions with PyTorch's own conventions, in terms of the custom operators."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from ..errors import ArgumentError, ArgumentTypeError
from ..library import Library
from . import operators
from .libraries import handle_of

_DTYPES = (torch.float32, torch.float16, torch.bfloat16)

PerAxis = int | Sequence[int]


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, *, library: Library | None = None) -> Tensor:
    """`x @ weight.T + bias`, as `torch.nn.functional.linear`."""
    x, weight, bias = _operands(x, weight, bias)
    if x.dim() < 1 or weight.dim() != 2 or x.shape[-1] != weight.shape[1]:
        raise ArgumentError(
            f"linear needs x (..., k) and weight (n, k), not {tuple(x.shape)} and {tuple(weight.shape)}"
        )
    return operators.call(operators.linear, x, weight, bias, handle_of(library))


def matmul(a: Tensor, b: Tensor, *, alpha: float = 1.0, library: Library | None = None) -> Tensor:
    """`alpha * (a @ b)`, rounded once. As in `torch.matmul`, leading axes broadcast, and either may be a vector."""
    a, b = _operands(a, b)
    leading = zip(reversed(a.shape[:-2]), reversed(b.shape[:-2]), strict=False)
    fits = a.dim() and b.dim() and a.shape[-1] == b.shape[-min(b.dim(), 2)]
    if not fits or any(left != right and left != 1 and right != 1 for left, right in leading):
        raise ArgumentError(f"cannot multiply the shapes {tuple(a.shape)} and {tuple(b.shape)}")
    if b.dim() == 1:
        return matmul(a, b.unsqueeze(-1), alpha=alpha, library=library).squeeze(-1)
    handle = handle_of(library)
    if b.dim() == 2 and alpha == 1:  # a's leading axes become rows of one product
        return operators.call(operators.linear, a, b.mT, None, handle)
    if a.dim() == 1:
        return operators.call(operators.matmul, a.unsqueeze(0), b, alpha, handle).squeeze(-2)
    return operators.call(operators.matmul, a, b, alpha, handle)


def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: PerAxis | Sequence[tuple[int, int]] | str = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    library: Library | None = None,
) -> Tensor:
    """As `torch.nn.functional.conv1d`, `conv2d` or `conv3d`. Padding may also be a (begin, end) pair for each axis."""
    x, weight, bias = _operands(x, weight, bias)
    rank, strides, dilations = _steps(x, weight, stride, dilation)
    if padding == "same" and max(strides) == 1:
        totals = [step * (taps - 1) for step, taps in zip(dilations, weight.shape[2:], strict=True)]
        pairs = [(total // 2, total - total // 2) for total in totals]
    elif isinstance(padding, str) and padding != "valid":
        raise ArgumentError(f"padding {padding!r} is neither 'valid' nor, at stride 1, 'same'")
    else:
        pairs = _pairs(0 if isinstance(padding, str) else padding, rank)
    window = (strides, [pair[0] for pair in pairs], [pair[1] for pair in pairs], dilations, groups, handle_of(library))
    return _batched(operators.conv, x, weight, bias, *window)


def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: PerAxis | Sequence[tuple[int, int]] = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
    *,
    library: Library | None = None,
) -> Tensor:
    """As `torch.nn.functional.conv_transpose1d`, `2d` or `3d`. Padding may also be a pair for each axis."""
    x, weight, bias = _operands(x, weight, bias)
    rank, strides, dilations = _steps(x, weight, stride, dilation)
    if isinstance(padding, str) or groups < 1:
        raise ArgumentError(f"padding must be numbers and groups positive, not {padding!r} and {groups}")
    pairs, more = _pairs(padding, rank), _per_axis("output_padding", output_padding, rank)
    window = (strides, [pair[0] for pair in pairs], [pair[1] for pair in pairs], dilations, groups, handle_of(library))
    return _batched(operators.conv_transpose, x, weight, bias, more, *window)


def _steps(x: Tensor, weight: Tensor, stride: PerAxis, dilation: PerAxis) -> tuple[int, list[int], list[int]]:
    """A convolution's rank, and its stride and dilation along each axis."""
    rank = weight.dim() - 2
    if not 1 <= rank <= 3 or x.dim() not in (rank + 1, rank + 2):
        raise ArgumentError(f"cannot convolve the shape {tuple(x.shape)} with the weights {tuple(weight.shape)}")
    strides = _per_axis("stride", stride, rank)
    if min(strides) < 1:
        raise ArgumentError(f"stride must be positive, not {stride}")
    return rank, strides, _per_axis("dilation", dilation, rank)


def _pairs(padding: PerAxis | Sequence[tuple[int, int]], rank: int) -> list[tuple[int, int]]:
    pads = _per_axis("padding", padding, rank)
    return [(pad[0], pad[1]) if isinstance(pad, (tuple, list)) and len(pad) == 2 else (pad, pad) for pad in pads]


def _batched(operator: Any, x: Tensor, weight: Tensor, *rest: Any) -> Tensor:
    """One image may come without the axis that counts them."""
    if x.dim() < weight.dim():
        return operators.call(operator, x.unsqueeze(0), weight, *rest).squeeze(0)
    return operators.call(operator, x, weight, *rest)


def _operands(*tensors: Any) -> Sequence[Any]:
    """Two operands and perhaps a bias, in the type in which PyTorch would multiply them."""
    for index, tensor in enumerate(tensors):
        if not (tensor.dtype in _DTYPES if isinstance(tensor, Tensor) else tensor is None and index == 2):
            kind = tensor.dtype if isinstance(tensor, Tensor) else type(tensor).__name__
            raise ArgumentTypeError(f"tilewright.torch takes tensors of float32, float16 or bfloat16, not {kind}")
    if forward_ad._current_level >= 0:  # under `torch.func.jvp`, PyTorch would give a tangent of zero without a word
        raise ArgumentError("tilewright.torch has no forward-mode derivatives")
    device = "cuda" if tensors[0].is_cuda else "cpu"
    if not torch.is_autocast_enabled(device):
        return tensors
    return [None if tensor is None else tensor.to(torch.get_autocast_dtype(device)) for tensor in tensors]


def _per_axis(name: str, value: Any, rank: int) -> list[Any]:
    values = list(value) if isinstance(value, (tuple, list)) else [value]
    if len(values) not in (1, rank):
        raise ArgumentError(f"{name} has {len(values)} values, for {rank} axes")
    return values * (rank // len(values))
