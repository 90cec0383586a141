"""Works out, while compiling, the tensors that a graph makes from numbers alone."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import SymInt, Tensor
from torch.fx import Graph, Node, map_arg
from torch.utils._python_dispatch import _disable_current_modes

from ..tensors import Declined
from .graphs import RESHAPES, byte_count, depends_on_strides, fake, is_view

#: What all evaluations for one graph may write. It bounds both their memory and their time.
MOST_BYTES = 2 << 30

#: Beside views, the operators that are evaluated. None is random, reads unwritten memory or approximates a function.
_EXACT = {
    *("iota", "arange", "full", "full_like", "scalar_tensor"),
    *("clone", "copy", "convert_element_type", "device_put", "cat", "constant_pad_nd", "repeat", "flip", "rev"),
    *("index", "slice_scatter", "select_scatter", "where", "masked_fill", "tril", "triu"),
    *("eq", "ne", "lt", "le", "gt", "ge", "any", "minimum", "maximum", "clamp_min", "clamp_max"),
    *("logical_and", "logical_or", "logical_xor", "logical_not"),
    *("bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not"),
    *("add", "sub", "mul", "neg", "abs"),
}
#: With floats, these round in a way that depends on the device.
_EXACT_FOR_INTEGERS = {"cumsum", "sum", "div", "floor_divide", "remainder"}


class Constants:
    """Finds the nodes whose values are the same in every call. Make it before the graph is changed."""

    def __init__(self, graph: Graph) -> None:
        self._spare_bytes = MOST_BYTES
        self._obstacles: dict[Node, str] = {}
        self._originals: dict[Node, Node] = {}
        by_text: dict[str, Node] = {}
        for node in graph.nodes:
            inherited = (self._obstacles[each] for each in node.all_input_nodes if each in self._obstacles)
            if _is_dynamic(node):
                self._obstacles[node] = "has dynamic sizes"
            elif obstacle := next(inherited, None) or _obstacle(node):
                self._obstacles[node] = obstacle
            else:
                text = repr((node.target, map_arg((node.args, node.kwargs), self.original)))
                self._originals[node] = by_text.setdefault(text, node)

    def original(self, node: Node) -> Node:
        """The first node that is made in the same way. Declines one that is no constant."""
        if node in self._obstacles:
            raise Declined(self._obstacles[node])
        return self._originals[node]

    def value(self, node: Node) -> Tensor:
        """It is on the CPU, whatever the graph's device is."""
        steps = sorted(_needed_for(self.original(node)))
        written = sum(map(_written_bytes, steps))
        if written > self._spare_bytes:
            raise Declined(f"takes {written >> 20:,} MiB to work out, and {self._spare_bytes >> 20:,} MiB are allowed")
        self._spare_bytes -= written
        try:
            with _disable_current_modes():
                return _evaluate(steps)
        except (RuntimeError, IndexError) as error:  # no memory, or a fault that the real call will report
            raise Declined(f"could not be worked out: {error!s:.80}") from None


def _is_dynamic(node: Node) -> bool:
    result = fake(node)
    return any(isinstance(each, SymInt) for each in (result.shape if isinstance(result, Tensor) else [result]))


def _obstacle(node: Node) -> str | None:
    """Why it is no constant even if its inputs are."""
    result = fake(node)
    if node.op != "call_function":
        return "depends on an input, a parameter or a buffer"
    if getattr(node.target, "namespace", None) in ("aten", "prims") and isinstance(result, Tensor):
        name = node.target.overloadpacket.__name__
        if name in _EXACT or (is_view(node) and not depends_on_strides(node)):
            return None
        tensors = result, *map(fake, node.all_input_nodes)
        if name in _EXACT_FOR_INTEGERS and not any(each.is_floating_point() for each in tensors):
            return None
    return f"depends on {node.target}, which is not worked out while compiling"


def _needed_for(node: Node) -> set[Node]:
    found, waiting = set(), [node]
    while waiting:
        if (each := waiting.pop()) not in found:
            found.add(each)
            waiting += each.all_input_nodes
    return found


def _written_bytes(node: Node) -> int:
    may_copy = node.target in RESHAPES and not fake(node.args[0]).is_contiguous()
    return 0 if is_view(node) and not may_copy else byte_count(node)


def _evaluate(steps: Sequence[Node]) -> Tensor:
    last_readers = {each: step for step in steps for each in step.all_input_nodes}
    values: dict[Node, Tensor] = {}
    for step in steps:
        values[step] = _on_cpu(step, *map_arg((step.args, step.kwargs), values.__getitem__))
        for each in step.all_input_nodes:
            if last_readers[each] is step:
                del values[each]
    return values[steps[-1]]


def _on_cpu(node: Node, arguments: Sequence[Any], keywords: dict[str, Any]) -> Tensor:
    if node.target is torch.ops.prims.device_put.default:
        return arguments[0]
    if any(each.name == "device" for each in node.target._schema.arguments):
        keywords = {**keywords, "device": torch.device("cpu")}
    return node.target(*arguments, **keywords)
