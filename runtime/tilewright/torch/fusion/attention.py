"""Spares PyTorch's fused attention the masks, and the copies of keys and values, that it can do without.

While it is traced, transformers writes its causal mask out. With a mask, an operator works out every score; with
`is_causal`, it skips the hidden half.
"""

from typing import Any

from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ..tensors import Declined
from .graphs import RESHAPES, Survey, aten, erase_unused, fake, is_call, is_one, is_same
from .masks import Masks, Pattern
from .products import layer_name
from .report import Decision

_CPU = aten._scaled_dot_product_flash_attention_for_cpu.default
_CUDNN = aten._scaled_dot_product_cudnn_attention.default
_EFFICIENT = aten._scaled_dot_product_efficient_attention.default
_MASK_NAMES = {_CPU: "attn_mask", _CUDNN: "attn_bias", _EFFICIENT: "attn_bias"}
#: These take fewer heads of keys and values than of queries. `enable_gqa=True` hands them such tensors as they are.
_TAKE_GROUPS = (_CPU, _CUDNN)
#: In elements. cuDNN loads 16 bytes at a time.
_ALIGNMENT = 8


def simplify_attention(graph: Graph) -> list[Decision]:
    """Gives a decision for each call that has a mask."""
    calls = [node for node in graph.nodes if is_call(node, *_MASK_NAMES) and _arguments(node)[_MASK_NAMES[node.target]]]
    if not calls:
        return []
    masks, survey = Masks(graph), Survey(graph)
    before = [each for node in calls for each in node.all_input_nodes]
    decisions = [_simplify(node, masks, survey) for node in calls]
    for node in before:  # only now, since one layer's mask stands for the others'
        erase_unused(node)
    return decisions


def _simplify(node: Node, masks: Masks, survey: Survey) -> Decision:
    arguments, mask_name = _arguments(node), _MASK_NAMES[node.target]
    shapes = ", ".join("x".join(map(str, fake(arguments[name]).shape)) for name in ("query", "key", "value"))
    subject = (layer_name(node),), f"{node.target.overloadpacket.__name__} of {shapes}"
    try:
        pattern = _needless_pattern(arguments, arguments[mask_name], masks)
    except Declined as declined:
        return Decision("mask", *subject, f"its mask is kept: it {declined}")
    arguments |= {mask_name: None, "is_causal": arguments["is_causal"] or pattern is Pattern.CAUSAL}
    reason = f"its mask is dropped: it {pattern.value}"
    key, value = (_unrepeated(arguments[name], survey, survey.regions[node]) for name in ("key", "value"))
    if node.target in _TAKE_GROUPS and key and value and is_same(fake(key).shape[:2], fake(value).shape[:2]):
        arguments |= {"key": key, "value": value}
        reason += "; its grouped keys and values are read in place"
    _set_arguments(node, arguments)
    return Decision("attention", *subject, reason)


def _needless_pattern(arguments: dict[str, Any], mask: Node, masks: Masks) -> Pattern:
    if arguments["dropout_p"] != 0:  # another kernel might draw other numbers from the same seed
        raise Declined("goes with dropout")
    pattern = masks.pattern(mask)
    if pattern is Pattern.CAUSAL:
        # Only in a square do all kernels agree on where the diagonal lies. A mask that is broadcast is no triangle.
        queries, keys = (fake(arguments[name]).shape[-2] for name in ("query", "key"))
        if not is_same([queries, keys, keys], [keys, *fake(mask).shape[-2:]]):
            raise Declined("is not the causal mask of as many queries as keys")
        scale = arguments["scale"]
        if scale is not None and not (isinstance(scale, int | float) and scale > 0):
            raise Declined("goes with a scale that may not be positive")  # the CPU's kernel scales its own -inf
    return pattern


def _unrepeated(heads: Node, survey: Survey, region: int) -> Node | None:
    """The x of `x[:, :, None].expand(batch, groups, repeats, length, width).flatten(1, 2)`, if a kernel can read it."""
    if not is_call(heads, *RESHAPES):
        return None
    copy = heads.args[0]
    spread = copy.args[0] if is_call(copy, aten.clone.default) else copy
    column = spread.args[0] if is_call(spread, aten.expand.default) and fake(spread).dim() == 5 else None
    if not (is_call(column, aten.unsqueeze.default) and fake(column).dim() == 5 and column.args[1] in (2, -3)):
        return None
    source = column.args[0]
    (batch, groups, length, width), repeats = fake(source).shape, fake(spread).shape[2]
    is_repeat = is_same(fake(spread).shape, (batch, groups, repeats, length, width)) and is_same(
        fake(heads).shape, (batch, groups * repeats, length, width)
    )
    return source if is_repeat and survey.regions[copy] == region and _is_aligned(source) else None


def _is_aligned(node: Node) -> bool:
    """Whether its rows are dense and aligned, as those of its copy were."""
    tensor = fake(node)
    strides = [stride for size, stride in zip(tensor.shape[:-1], tensor.stride(), strict=False) if not is_one(size)]
    return (
        is_one(tensor.stride(-1))
        and all(statically_known_true(each > 0) for each in strides)
        and all(statically_known_true(each % _ALIGNMENT == 0) for each in (*strides, tensor.storage_offset()))
    )


def _arguments(node: Node) -> dict[str, Any]:
    """All of a call's arguments, by their names in its schema."""
    defaults = {each.name: each.default_value for each in node.target._schema.arguments}
    return defaults | dict(zip(defaults, node.args, strict=False)) | dict(node.kwargs)


def _set_arguments(node: Node, arguments: dict[str, Any]) -> None:
    schema = node.target._schema.arguments
    node.args = tuple(arguments[each.name] for each in schema if not each.kwarg_only)
    keywords = {each.name: arguments[each.name] for each in schema if each.kwarg_only}
    node.kwargs = {name: each for name, each in keywords.items() if each is not None}
