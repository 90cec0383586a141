"""What a product with block scales passes to the kernel, and asks of a problem. scales.j2 has the kernel's side."""

from dataclasses import replace

from tilewright.ops.block_scales import SCALE_BLOCK, SCALE_NAMES

from ...ops.gemm.terms import GemmTerms
from ...recipe import Argument, Rule, all_of, ceil_div, maximum
from ...support.block_scales import is_block
from .product import TiledProduct


def with_block_scales(product: TiledProduct, terms: GemmTerms) -> TiledProduct:
    assert terms.block_scales
    arguments = [*product.arguments, Argument("last_block", "u32", maximum(ceil_div(terms.k, SCALE_BLOCK) - 1, 0))]
    for operand, scales in zip("ab", terms.block_scales, strict=True):
        pointer, *strides = scales.arguments(operand)
        arguments += [replace(pointer, name=f"{pointer.name}_first"), *strides]  # the producer has the plain name
    rules = (
        Rule(all_of(*map(is_block, SCALE_NAMES)), "it needs block scales for both A and B"),
        Rule(terms.k > 0, "with k = 0 there is no scale to read"),
    )
    return replace(product, arguments=arguments, rules=(*product.rules, *rules))
