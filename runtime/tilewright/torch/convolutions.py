"""PyTorch's convolutions as calls of a library. A transposed convolution is the gradient of a plain one."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..library import Library
from .repeats import Repeated
from .tensors import Declined, Runner, allocator, check_floats, dense_strides


class Window(NamedTuple):
    """In the order of PyTorch's arguments. A list has one number, or one for each axis."""

    stride: list[int]
    padding: list[int]
    dilation: list[int]
    transposed: bool
    output_padding: list[int]
    groups: int

    def axes(self, rank: int) -> list[tuple[int, ...]]:
        lists = self.stride, self.padding, self.dilation, self.output_padding
        return list(zip(*(each * rank if len(each) == 1 else each for each in lists), strict=True))

    def options(self, rank: int) -> dict[str, Any]:
        stride, padding, dilation, _ = zip(*self.axes(rank), strict=True)
        return {"stride": stride, "padding": padding, "dilation": dilation, "groups": self.groups}

    def output_shape(self, x: Tensor, weight: Tensor) -> tuple[int, ...]:
        image = []
        for size, taps, axis in zip(x.shape[2:], weight.shape[2:], self.axes(x.dim() - 2), strict=True):
            stride, pad, dilation, extra = axis
            reach = dilation * (taps - 1) + 1 - 2 * pad
            image.append((size - 1) * stride + reach + extra if self.transposed else (size - reach) // stride + 1)
        return x.shape[0], weight.shape[1] * self.groups if self.transposed else weight.shape[0], *image


def opposite_window(
    shape: Sequence[int], stride: Sequence[int], pad: Sequence[int], pad_end: Sequence[int], more: Sequence[int]
) -> tuple[tuple[slice, ...] | None, list[int], list[int]]:
    """The convolution that takes a transposed one's output, of this shape, back to the shape of its input.

    Gives the part that it reads, or None for all, and its padding at both ends. They differ from the transposed one's
    only where `more`, the output padding, is a whole stride or more: the input never reaches that far.
    """
    unreached = [extra // step * step for extra, step in zip(more, stride, strict=True)]
    if not any(unreached):
        return None, list(pad), list(pad_end)
    kept = [size - max(cut - end, 0) for size, cut, end in zip(shape[2:], unreached, pad_end, strict=True)]
    return (
        (slice(None), slice(None), *(slice(max(size, 0)) for size in kept)),
        [begin + min(size, 0) for begin, size in zip(pad, kept, strict=True)],
        [max(end - cut, 0) for end, cut in zip(pad_end, unreached, strict=True)],
    )


#: These read what steers PyTorch's choice of a backend, and with it the strides of its results.
BACKEND_SETTINGS = torch._C._get_cudnn_enabled, torch._C._get_mkldnn_enabled, torch.get_num_threads


def convolve(library: Library, x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Runner:
    """`_convolution`, in which every convolution of PyTorch ends."""
    check_floats(x, weight, bias)
    window = Window(*settings[:6])
    allocator_for = _allocators(x, weight, bias, window)
    shape, options = window.output_shape(x, weight), window.options(x.dim() - 2)
    allocate = allocator_for(shape)
    if not window.transposed:
        call = Repeated(library.conv, **options)
    elif hasattr(library, "conv_transpose"):
        call = Repeated(library.conv_transpose, output_padding=tuple(window.output_padding), **options)
    else:
        raise Declined("the library was packed by a release that had no transposed convolution")
    return call.runner((0, 1) if bias is None else (0, 1, 2), allocate)


def differentiate(library: Library, dy: Tensor, x: Tensor, weight: Tensor, bias_shape: Any, *settings: Any) -> Runner:
    """`convolution_backward`: the gradients of x, the weight and the bias, or None for each that is not wanted."""
    check_floats(dy, x, weight)
    window, (wants_x, wants_weight, wants_bias) = Window(*settings[:6]), settings[6]
    allocator_for = _allocators(x, weight, None, window, bias_shape)
    if dy.shape != window.output_shape(x, weight) or (any(window.output_padding) and not window.transposed):
        raise Declined(f"the gradient {tuple(dy.shape)} is not that of this convolution")
    options, summed_axes = window.options(x.dim() - 2), [0, *range(2, x.dim())]
    reached = None
    if window.transposed:
        stride, pad, _, more = zip(*window.axes(x.dim() - 2), strict=True)
        reached, begin, end = opposite_window(dy.shape, stride, pad, pad, more)
        options["padding"] = tuple(zip(begin, end, strict=True))
    allocate_dx, allocate_dw = allocator_for(x.shape), allocator_for(weight.shape)
    for_weight = Repeated(library.conv_backward_weight, w_shape=tuple(weight.shape), **options).run
    if window.transposed:
        for_x = Repeated(library.conv, **options).run
    else:
        for_x = Repeated(library.conv_backward_data, x_shape=tuple(x.shape), **options).run

    def run(dy: Tensor, x: Tensor, weight: Tensor, *_: Any) -> tuple[Tensor | None, ...]:
        dx = dw = None
        whole, dy = dy, dy[reached] if reached else dy
        if wants_x:
            for_x(dy, weight, dx := allocate_dx())
        if wants_weight:
            for_weight(*((dy, x) if window.transposed else (x, dy)), dw := allocate_dw())
        return dx, dw, whole.sum(summed_axes) if wants_bias else None

    return run


def _allocators(
    x: Tensor, weight: Tensor, bias: Tensor | None, window: Window, bias_shape: Any = None
) -> Callable[[Sequence[int]], Callable[[], Tensor]]:
    """Lays results out as the backend that PyTorch would choose does. It takes their shape."""
    if not 3 <= weight.dim() <= 5 or not x.numel() or not weight.numel():
        raise Declined("the library takes convolutions of 1 to 3 axes here, and no empty one")
    try:
        backend = torch._C._select_conv_backend(x, weight, bias, *window, bias_shape)
    except RuntimeError as error:
        raise Declined(str(error)) from None
    is_line = x.dim() == 3  # PyTorch gives such a convolution a second axis
    images = (x.contiguous().unsqueeze(2), weight.unsqueeze(2)) if is_line else (x, weight)
    memory_format = torch._C._conv_determine_backend_memory_format(*images, backend)

    def allocator_for(shape: Sequence[int]) -> Callable[[], Tensor]:
        if min(shape) < 1:
            raise Declined(f"the result would have the shape {tuple(shape)}")
        strides = dense_strides((*shape[:2], 1, *shape[2:]) if is_line else shape, memory_format)
        return allocator(shape, (*strides[:2], *strides[3:]) if is_line else strides, x.dtype, x.device)

    return allocator_for
