"""PyTorch's matrix products as calls of a library. Each function checks one call, and gives a runner for its like."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..library import Library
from .repeats import Repeated
from .tensors import GEMM_FLOATS, Declined, Runner, allocator, check_floats, dense_strides

Ranks = tuple[int, int]

_F32 = torch.finfo(torch.float32)
_LONGEST_INT8_SUM = 2**17 - 1


def multiply(ranks: Ranks, library: Library, a: Tensor, b: Tensor, *, out: Tensor | None = None) -> Runner:
    """`mm`, `bmm`, `mv` and `dot`."""
    check_floats(a, b, out, types=GEMM_FLOATS)
    return _product(Repeated(library.gemm), _result_shape(ranks, a, b), a.dtype, a.device, out)


def multiply_int8(library: Library, a: Tensor, b: Tensor, *, out: Tensor | None = None) -> Runner:
    shape = _result_shape((2, 2), a, b)
    if (a.dtype, b.dtype) != (torch.int8, torch.int8) or (out is not None and out.dtype != torch.int32):
        raise Declined("the library takes two int8 matrices here, for a result in int32")
    if a.shape[1] > _LONGEST_INT8_SUM:
        raise Declined("a sum this long can overflow int32, where PyTorch wraps round")
    return _product(Repeated(library.gemm), shape, torch.int32, a.device, out)


def multiply_scaled(
    library: Library,
    a: Tensor,
    b: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None = None,
    scale_result: Tensor | None = None,
    out_dtype: Any = None,
    use_fast_accum: bool = False,
) -> Runner:
    """`_scaled_mm`, with one scale for each matrix, or for each row of a and column of b."""
    shape = _result_shape((2, 2), a, b)
    if a.dtype not in (torch.float8_e4m3fn, torch.float8_e4m3fnuz) or out_dtype is None or scale_result is not None:
        raise Declined("the library takes e4m3 matrices here, for an unscaled result of 16 or 32 bits")
    by_line = (scale_a.shape, scale_b.shape) == ((shape[0], 1), (1, shape[1]))
    if not by_line and (scale_a.numel(), scale_b.numel()) != (1, 1):
        raise Declined("the library takes a scale for each matrix, or for each row and column")
    allocate = allocator(shape, dense_strides(shape), out_dtype, a.device)

    def run(a: Tensor, b: Tensor, scale_a: Tensor, scale_b: Tensor, bias: Tensor | None = None, *_: Any) -> Tensor:
        with torch.no_grad():
            return library.gemm(a, b, allocate(), bias=bias, scale_a=scale_a, scale_b=scale_b)

    return run


def multiply_groups(
    library: Library, a: Tensor, b: Tensor, offs: Tensor | None = None, bias: None = None, out_dtype: Any = None
) -> Runner:
    """`_grouped_mm`. A matrix is cut into groups, and a stack has one for each. Gradients arrive as further calls."""
    check_floats(a, b)
    ranks = a.dim(), b.dim()
    if bias is not None or out_dtype not in (None, a.dtype) or not {*ranks} <= {2, 3}:
        raise Declined("the library takes matrices and stacks here, with no bias, for a result of their type")
    if (offs is None) != (ranks == (3, 3)):
        raise Declined("offs must be given unless both operands are stacks")
    if offs is None:
        shape, call = _result_shape(ranks, a, b), Repeated(library.gemm)
    elif hasattr(library, "grouped_gemm"):  # a packed wheel may be older
        groups = offs.shape[:1] if ranks == (2, 2) else ()
        shape, call = (*groups, a.shape[-2], b.shape[-1]), Repeated(library.grouped_gemm, "offsets")
    else:
        raise Declined("this library has no grouped product")
    # Except on ROCm, PyTorch starts each row on 16 bytes, as the next call of its own kernel needs.
    pitch = shape[-1] + (0 if torch.version.hip else -shape[-1] % (16 // a.element_size()))
    allocate = allocator(shape, dense_strides((*shape[:-1], pitch)), a.dtype, a.device)

    def run(a: Tensor, b: Tensor, offs: Tensor | None = None, *_: Any, **__: Any) -> Tensor:
        result = allocate()
        if offs is None:
            call.run(a, b, result)
        elif ranks == (3, 2):
            call.run(b.mT, a.mT, result.mT, offs)
        else:
            call.run(a, b, result, offs)
        return result

    return run


def multiply_add(
    ranks: Ranks,
    library: Library,
    addend: Tensor,
    a: Tensor,
    b: Tensor,
    *,
    beta: Any = 1,
    alpha: Any = 1,
    out: Tensor | None = None,
    activation: str | None = None,
) -> Runner:
    """`addmm`, `baddbmm` and `addmv`. The addend joins the sum before it is rounded, and at beta = 0 is not read."""
    check_floats(addend, a, b, out, types=GEMM_FLOATS)
    shape = _result_shape(ranks, a, b)
    sizes = zip(reversed(addend.shape), reversed(shape), strict=False)
    if addend.dim() > len(shape) or any(size not in (1, wanted) for size, wanted in sizes):
        raise Declined(f"the addend {tuple(addend.shape)} does not broadcast to {shape}")
    if not is_ordinary(alpha) or not (beta == 0 or is_ordinary(beta)):
        raise Declined(f"alpha={alpha} and beta={beta} have a meaning that only PyTorch's own kernel gives")
    is_bias = beta == 1 and b.dim() > 1 and addend.shape in (shape[-1:], (1, shape[-1])) and addend.stride(-1) == 1
    is_bias = is_bias and (out is None or out.shape != addend.shape)  # else it may be `out` itself
    call = Repeated(library.gemm, alpha=float(alpha), beta=0.0 if is_bias else float(beta.real), activation=activation)
    if is_bias:
        return _product(call, shape, a.dtype, a.device, out, (1, 2, 0))
    result_for, launch = _destination(call, shape, a.dtype, a.device, out)

    def run(addend: Tensor, a: Tensor, b: Tensor, out: Tensor | None = None, **_: Any) -> Tensor:
        result = result_for() if out is None else result_for(out)
        if beta and result is not addend:
            result.copy_(addend)  # the kernel scales it by beta
        launch(a, b, result)
        return result

    return run


def multiply_add_in_place(ranks: Ranks, library: Library, out: Tensor, a: Tensor, b: Tensor, **scalars: Any) -> Runner:
    if out.shape != _result_shape(ranks, a, b):
        raise Declined(f"the product of {tuple(a.shape)} and {tuple(b.shape)} does not fit {tuple(out.shape)}")
    run = multiply_add(ranks, library, out, a, b, out=out, **scalars)
    return lambda out, a, b, **_: run(out, a, b, out=out)


def multiply_add_activate(library: Library, *tensors: Tensor, use_gelu: bool = False, **scalars: Any) -> Runner:
    """`_addmm_activation`, whose GELU is the approximation with tanh on a GPU."""
    gelu = "gelu_tanh" if tensors[0].is_cuda else "gelu"
    return multiply_add((2, 2), library, *tensors, activation=gelu if use_gelu else "relu", **scalars)


def is_ordinary(scalar: Any) -> bool:
    """Whether a factor is a real number that f32 holds, and not zero, at which BLAS may skip the matrices."""
    return isinstance(scalar, (int, float)) and _F32.tiny <= abs(scalar) <= _F32.max


def _result_shape(ranks: Ranks, a: Tensor, b: Tensor) -> tuple[int, ...]:
    if (a.dim(), b.dim()) != ranks or a.shape[:-2] != b.shape[:-2] or a.shape[-1] != b.shape[-min(b.dim(), 2)]:
        raise Declined(f"cannot multiply the shapes {tuple(a.shape)} and {tuple(b.shape)}")
    return (*a.shape[:-1], *b.shape[1:][-1:])


def _product(
    call: Repeated,
    shape: tuple[int, ...],
    dtype: Any,
    device: Any,
    out: Tensor | None,
    places: tuple[int, ...] = (0, 1),
) -> Runner:
    """`places` are those of a, b and any bias among the operator's arguments."""
    result_for, launch = _destination(call, shape, dtype, device, out)
    if out is None or out.shape == shape:
        return call.runner(places, result_for if out is None else None)

    def run(*arguments: Tensor, out: Tensor, **_: Any) -> Tensor:
        a, b, *bias = (arguments[place] for place in places)
        launch(a, b, result := result_for(out), *bias)
        return result

    return run


def _destination(
    call: Repeated, shape: tuple[int, ...], dtype: Any, device: Any, out: Tensor | None
) -> tuple[Callable[..., Tensor], Callable[..., None]]:
    """What gives the tensor for the result, from `out` where there is one, and what launches into that tensor."""
    if out is None:
        return allocator(shape, dense_strides(shape), dtype, device), call.run
    if out.shape == shape:
        return lambda out: out, call.run_into
    if out.numel():
        raise Declined(f"out has the shape {tuple(out.shape)}, and the result {shape}")
    # An empty tensor does not show its alignment, so each call goes the public way.
    return lambda out: out.resize_(shape), call.run_checked
