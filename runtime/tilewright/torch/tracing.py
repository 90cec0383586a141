"""What a routed call becomes in the graph that `torch.compile` traces: one of the custom operators."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..library import Library
from .functional import conv, conv_transpose, linear, matmul
from .products import is_ordinary
from .tensors import FLOATS


def traced(name: str, library: Library, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Tensor | None:
    """The call's result, or None if the operators cannot give what PyTorch would."""
    function, count = _FUNCTIONS[name]
    if len(arguments) < count or not all(isinstance(each, Tensor) for each in arguments[:count]):
        return None
    if not keywords.keys() <= _KEYWORDS or (len(arguments) > count and not name.startswith(("conv", "linear"))):
        return None
    first = arguments[0]
    is_cast = torch.is_autocast_enabled("cuda" if first.is_cuda else "cpu")
    for each in (*arguments, *keywords.values()):
        if isinstance(each, Tensor) and not (each.dtype in FLOATS and (is_cast or each.dtype == first.dtype)):
            return None
    return function(*arguments, **keywords, library=library)


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, *, library: Library) -> Tensor | None:
    if weight.dim() != 2 or (bias is not None and bias.shape != weight.shape[:1]):
        return None
    return linear(x, weight, bias, library=library)


def _product(rank: int, a: Tensor, b: Tensor, *, alpha: float = 1, library: Library) -> Tensor | None:
    if a.dim() != rank or b.dim() != rank or a.shape[:-2] != b.shape[:-2] or not is_ordinary(alpha):
        return None
    return matmul(a, b, alpha=alpha, library=library)


def _add_product(
    rank: int, addend: Tensor, a: Tensor, b: Tensor, *, beta: float = 1, alpha: float = 1, library: Library
) -> Tensor | None:
    """An addend that is no bias would be added to a product that is already rounded."""
    if isinstance(beta, Tensor) or isinstance(alpha, Tensor):
        return None
    if beta == 0 and not addend.requires_grad:
        return _product(rank, a, b, alpha=alpha, library=library)
    if rank == a.dim() == b.dim() == 2 and alpha == beta == 1:
        return _linear(a, b.mT, addend, library=library)
    return None


def _convolve(
    function: Callable[..., Tensor], rank: int, x: Tensor, weight: Tensor, *rest: Any, **keywords: Any
) -> Tensor | None:
    return function(x, weight, *rest, **keywords) if weight.dim() == rank + 2 else None


# By PyTorch's name, as a function or a method: what replaces it, and how many tensors come first.
_FUNCTIONS: dict[str, tuple[Callable[..., Tensor | None], int]] = {
    "linear": (_linear, 2),
    "matmul": (matmul, 2),
    "mm": (partial(_product, 2), 2),
    "bmm": (partial(_product, 3), 2),
    "addmm": (partial(_add_product, 2), 3),
    "baddbmm": (partial(_add_product, 3), 3),
    **{f"conv{rank}d": (partial(_convolve, conv, rank), 2) for rank in (1, 2, 3)},
    **{f"conv_transpose{rank}d": (partial(_convolve, conv_transpose, rank), 2) for rank in (1, 2, 3)},
}
_KEYWORDS = {"bias", "stride", "padding", "output_padding", "dilation", "groups", "alpha", "beta"}

TRACED_NAMES = frozenset(_FUNCTIONS)
