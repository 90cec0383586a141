"""The matrix product in NumPy and PyTorch."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from tilewright import GemmProblem
from tilewright.dtypes import ARRAY_NAMES, numpy_dtype
from tilewright.ops.block_scales import SCALE_NAMES
from tilewright.ops.gemm.problem import PARTS

from ..definition import Array
from ..peers import Axes, NamedCall, NoPeer, NumpyPeer, Peers, gate_sides


def _numpy_arrays(problem: GemmProblem, addresses: Mapping[str, int]) -> dict[str, Array]:
    """With no batch axis, unless there are batches."""
    arrays = {name: operand.host_view(addresses[name]) for name, operand in problem.operands.items()}
    return {name: array[0] if array.ndim == 3 and len(array) == 1 else array for name, array in arrays.items()}


def _numpy_call(problem: GemmProblem, arrays: Mapping[str, Array]) -> NamedCall:
    """The bare product. BLAS has no narrow types, so those are timed in f32."""
    dtype = "f64" if problem.dtype == "f64" else "f32"
    a, b, out = (arrays[name].astype(numpy_dtype(dtype), copy=False) for name in ("a", "b", "out"))
    return "numpy.matmul" if problem.dtype == dtype else "numpy.matmul in f32", lambda: np.matmul(a, b, out=out)


def _torch_axes(problem: GemmProblem, name: str) -> Axes:
    operand = problem.operands[name]
    skipped = 1 if problem.batch == 1 and len(operand.shape) == 3 else 0
    return operand.shape[skipped:], operand.strides[skipped:]


def _torch_call(torch: Any, problem: GemmProblem) -> NamedCall:
    alpha, beta, activation, bias = problem.alpha, problem.beta, problem.activation, problem.bias
    plain = alpha == 1 and not beta and activation == "none"
    if problem.block_scales:
        return _block_scaled_call(torch, problem)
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


def _block_scaled_call(torch: Any, problem: GemmProblem) -> NamedCall:
    """PyTorch wants both scales column-major. The first call, which is not timed, copies them so for all the rest."""
    if problem.block_scales != SCALE_NAMES or problem.activation != "none" or problem.alpha != 1 or problem.beta:
        raise NoPeer("PyTorch has no single call with these scales and this epilogue")
    out_dtype = getattr(torch, ARRAY_NAMES[problem.out_dtype])
    copies: dict[int, Any] = {}

    def scaled(a: Any, b: Any, out: Any, scale_a: Any, scale_b: Any, bias: Any = None) -> object:
        if not copies:
            copies.update(enumerate(each.mT.contiguous().mT for each in (scale_a, scale_b)))
        return torch._scaled_mm(a, b, copies[0], copies[1], bias, out_dtype=out_dtype, out=out)

    return "torch._scaled_mm", scaled


def _torch_product(torch: Any, problem: GemmProblem, tensors: Mapping[str, Any]) -> dict[str, Any]:
    """As models write it: a product for each matrix of B, which are joined only if the formula needs that."""
    products, start = [], 0
    for name, width in zip(PARTS, problem.parts or (problem.n,), strict=False):
        products.append(_torch_part(torch, problem, tensors, name, slice(start, start + width)))
        start += width
    if problem.is_gated and problem.gating == "halves" and problem.parts == (problem.out_n,) * 2:
        return dict(zip(("gate", "up"), products, strict=True))
    return gate_sides(problem, torch.cat(products, -1) if problem.parts else products[0], problem.n)


def _torch_part(torch: Any, problem: GemmProblem, tensors: Mapping[str, Any], name: str, columns: slice) -> Any:
    a, b = tensors["a"], tensors[name]
    if problem.dtype.startswith("f8"):
        one = a.new_ones((), dtype=torch.float32)
        acc = torch._scaled_mm(a, b, one, one, out_dtype=torch.bfloat16, use_fast_accum=False)
    else:
        acc = torch._int_mm(a, b).float() if problem.dtype == "i8" else a @ b
    if problem.alpha != 1:
        acc = acc * problem.alpha
    if problem.scale_a != "none":
        acc = acc * tensors["scale_a"][:, None]
    if problem.scale_b != "none":
        acc = acc * (tensors["scale_b"][columns] if problem.scale_b == "vector" else tensors["scale_b"])
    if problem.beta:
        acc = acc + problem.beta * tensors["out"][..., columns].float()
    return acc + tensors["bias"][columns].float() if problem.bias else acc


PEERS = Peers(
    _torch_call, _torch_axes, _torch_product, lambda problem: bool(problem.parts), NumpyPeer(_numpy_arrays, _numpy_call)
)
