"""Finds the matrix products and the convolutions of a graph."""

import re
from collections.abc import Hashable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.fx import Node

from ...dtypes import TF32
from .. import operators
from ..fused import FusedCall, Packing, fused
from ..precision import for_convolutions, for_products
from ..tensors import FLOATS, Declined
from .graphs import Source, Step, argument, aten, fake, hint, is_call, is_one, is_same

GROUPED_NAMES = ("aten._grouped_mm.default", "transformers.grouped_mm_fallback.default")
_OURS = (operators.linear, operators.conv, fused)
_THEIRS = (aten.mm.default, aten.addmm.default, aten.bmm.default, aten.baddbmm.default, aten.convolution.default)


class Product(NamedTuple):
    """`alpha * (x @ matrix) + bias + addend`, or a convolution. A quantised matrix is several tensors."""

    node: Node
    x: Node
    matrix: tuple[Source, ...]
    bias: Node | None = None
    packing: Packing | None = None
    window: tuple[tuple[str, Hashable], ...] = ()
    alpha: float = 1.0
    #: What is added that is no bias, and its factor.
    addend: tuple[Node, float] | None = None

    @property
    def method(self) -> str:
        return "gemm" if not self.window else "conv_transpose" if "output_padding" in dict(self.window) else "conv"

    @property
    def is_ours(self) -> bool:
        """Whether it runs on a library even if it is left as it is."""
        return self.node.target in _OURS

    @property
    def is_batched(self) -> bool:
        return not (self.window or self.packing) and fake(self.matrix[0]).dim() > 2


def is_product(node: Node) -> bool:
    return is_call(node, *_OURS, *_THEIRS)


def is_grouped_product(node: Node) -> bool:
    return node.op == "call_function" and str(node.target) in GROUPED_NAMES


def read_product(node: Node) -> Product:
    """Raises `Declined` for one that is not for a library."""
    product = _read(node)
    x, out = fake(product.x), fake(node)
    if x.dtype not in FLOATS:
        raise Declined(f"only float32, float16 and bfloat16 are fused, not {x.dtype}")
    if x.device.type not in ("cpu", "cuda", "meta") or x.layout != torch.strided:
        raise Declined("its tensors are not dense ones on a CPU or GPU")
    if not (hint(x.numel()) and hint(out.numel())):
        raise Declined("it is empty")
    return product


def check_precision(product: Product, preview_kind: str | None) -> None:
    """In a preview, the kind of its target stands in for the tensors' device."""
    x, precision = fake(product.x), for_convolutions if product.window else for_products
    is_on_gpu = preview_kind != "cpu" if preview_kind else x.is_cuda
    if not product.is_ours and is_on_gpu and x.dtype == torch.float32 and precision() == TF32:
        raise Declined("PyTorch may use TF32 for it, which is faster than f32")


def layer_name(node: Node) -> str:
    """The path of the module that made a node, such as `layers.0.mlp.up_proj`."""
    paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
    words = re.findall(r"\w+", re.sub(r"^\W*(getattr\()*[LG]\['\w+'\]", "", paths[-1])) if paths else []
    return ".".join(word for word in words if word != "_modules") or str(node.name)


def _read(node: Node) -> Product:
    if node.target is fused:
        (x, *tensors), call = node.args[0], FusedCall.parse(node.args[1])
        if call.method != "gemm" or call.options or len(call.matrices) > 1:
            raise Declined("it is fused already")
        bias = tensors.pop() if call.biases else None
        return Product(node, x, tuple(tensors), bias, call.matrices[0])
    if node.target is operators.linear:
        x, weight, bias, _ = node.args
        return Product(node, x, (Step(aten.permute.default, weight, [1, 0]),), bias)
    if is_call(node, operators.conv, aten.convolution.default):
        return _convolution(node)
    if is_call(node, aten.mm.default, aten.bmm.default):
        return Product(node, node.args[0], (node.args[1],))
    addend, x, matrix = node.args[:3]
    beta, alpha = argument(node, 3, "beta", 1), argument(node, 4, "alpha", 1)
    if not all(type(each) in (int, float) for each in (alpha, beta)) or not alpha:
        raise Declined(f"alpha={alpha} and beta={beta} have a meaning that only PyTorch's own kernel gives")
    product = Product(node, x, (matrix,), alpha=float(alpha))
    if beta == 1 and _is_bias(fake(addend), fake(node)):
        return product._replace(bias=addend)
    return product._replace(addend=(addend, float(beta))) if beta else product


def _is_bias(addend: Tensor, out: Tensor) -> bool:
    return is_same(addend.shape[-1:], out.shape[-1:]) and all(map(is_one, addend.shape[:-1]))


def _convolution(node: Node) -> Product:
    if node.target is operators.conv:
        (x, weight, bias, stride, padding, pad_end, dilation, groups, _), is_transposed = node.args, False
        if pad_end != padding:
            raise Declined("its padding is uneven")
    else:
        x, weight, bias, stride, padding, dilation, is_transposed, more, groups = node.args
    lists = {"stride": stride, "padding": padding, "dilation": dilation} | (
        {"output_padding": more} if is_transposed else {}
    )
    if any(isinstance(each, Node) for numbers in (*lists.values(), [groups]) for each in numbers):
        raise Declined("its window is dynamic")
    window = ((key, tuple(each) * ((fake(x).dim() - 2) // len(each))) for key, each in lists.items())
    return Product(node, x, (weight,), bias, window=(*window, ("groups", groups)))
