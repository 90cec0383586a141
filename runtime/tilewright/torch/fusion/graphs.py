"""Reading and changing Inductor's graph of ATen operators, in which each node has a fake tensor."""

import operator
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias, TypeGuard

import torch
from torch import SymInt, Tensor
from torch.fx import Graph, Node, map_arg
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ..tensors import FLOATS, Declined

aten = torch.ops.aten
CONVERT = torch.ops.prims.convert_element_type.default
RESHAPES = (aten.reshape.default, aten.view.default, aten._unsafe_view.default)

Size: TypeAlias = int | SymInt
Shape = Sequence[Size]


class Step:
    """An operator that joins the graph only if its fusion is chosen. Until then it has just its fake result."""

    def __init__(self, target: Callable[..., Any], *arguments: Any, **keywords: Any) -> None:
        self.target, self.arguments, self.keywords = target, arguments, keywords
        self.meta = {"val": target(*_mapped(arguments, fake), **keywords)}
        self._node: Node | None = None

    def emit(self, before: Node) -> Node:
        if self._node is None:
            arguments = _mapped(self.arguments, lambda each: emitted(each, before))
            with before.graph.inserting_before(before):
                self._node = before.graph.call_function(self.target, tuple(arguments), self.keywords)
            self._node.meta.update(self.meta)
        return self._node


#: A tensor of the graph, or one that may be added to it.
Source: TypeAlias = Node | Step


def _mapped(arguments: Iterable[Any], function: Callable[[Source], Any]) -> list[Any]:
    return [
        _mapped(each, function) if isinstance(each, list) else function(each) if isinstance(each, Source) else each
        for each in arguments
    ]


def fake(source: Source) -> Tensor:
    return source.meta.get("val")


def emitted(source: Source, before: Node) -> Node:
    """Its node, which now stands before this one. Only what `is_given` may be asked to move."""
    if isinstance(source, Step):
        return source.emit(before)
    if before < source:
        for each in source.all_input_nodes:
            emitted(each, before)
        before.prepend(source)
    return source


def erase_unused(node: Node) -> None:
    """The node, and whatever only it needed."""
    waiting = [node]
    while waiting:
        node = waiting.pop()
        if not (node.users or node._erased) and node.op == "call_function" and not node.is_impure():
            waiting += node.all_input_nodes
            node.graph.erase_node(node)


def is_call(node: object, *targets: object) -> TypeGuard[Node]:
    return isinstance(node, Node) and node.op == "call_function" and node.target in targets


def argument(node: Node, position: int, name: str, default: Any = None) -> Any:
    return node.args[position] if position < len(node.args) else node.kwargs.get(name, default)


def is_view(node: Source) -> bool:
    if node.target is operator.getitem:
        return isinstance(node, Node) and is_view(node.args[0])
    return bool(getattr(node.target, "is_view", False))


def is_pointwise(node: Node) -> bool:
    return node.target is CONVERT or torch.Tag.pointwise in getattr(node.target, "tags", ())


def is_given(node: Node) -> bool:
    """Whether it is an input of the graph, a view or a cast of one, or a size. None of those waits for a product."""
    if node.op in ("placeholder", "get_attr"):
        return True
    is_light = is_view(node) or node.target is CONVERT or isinstance(fake(node), SymInt)
    return is_light and all(map(is_given, node.all_input_nodes))


def readers(node: Node) -> Iterator[Node]:
    """The users of a tensor and of its views."""
    for user in node.users:
        if is_view(user) and not depends_on_strides(user):
            yield from readers(user)
        else:
            yield user


def depends_on_strides(node: Node) -> bool:
    """Whether other strides of an input would change what it computes. Inductor copies for any other operator."""
    name = getattr(node.target, "__name__", "")
    return "as_strided" in name or (isinstance(node.target, torch._ops.HigherOrderOperator) and "attention" not in name)


def refresh_views(node: Node) -> None:
    """Works out the views of a tensor again, after its strides have changed."""
    for user in node.users:
        if is_view(user):
            user.meta["val"] = user.target(*map_arg(user.args, fake), **map_arg(user.kwargs, fake))
            refresh_views(user)


def identity(node: Node) -> Hashable:
    """Equal for nodes that hold the same values. Each layer that reads a tensor has its own reshape and cast of it."""
    if is_call(node, *RESHAPES, CONVERT, aten.clone.default):
        return node.target in RESHAPES, identity(node.args[0]), str(fake(node).shape), fake(node).dtype
    return id(node)


def is_same(first: Shape, second: Shape) -> bool:
    """For every value of the dynamic sizes. It adds no guard."""
    return len(first) == len(second) and all(statically_known_true(a == b) for a, b in zip(first, second, strict=True))


def is_one(size: Size) -> bool:
    return is_same([size], [1])


def lies_alike(first: Tensor, second: Tensor) -> bool:
    axes = zip(first.shape, first.stride(), second.stride(), strict=True)
    return all(is_one(size) or is_same([a], [b]) for size, a, b in axes)


def hint(size: Size) -> int:
    """A dynamic size as it is in the call that is being compiled."""
    known = size.node.hint if isinstance(size, SymInt) else size
    if known is None:
        raise Declined("a size depends on the data")
    return int(known)


def byte_count(source: Source) -> int:
    return hint(fake(source).numel()) * int(fake(source).element_size())


def is_float(node: object) -> bool:
    return isinstance(node, Node) and isinstance(fake(node), Tensor) and fake(node).dtype in FLOATS


def converted(source: Source, dtype: torch.dtype) -> Source:
    return source if fake(source).dtype == dtype else Step(CONVERT, source, dtype)


class Survey:
    """What is worked out once for a graph, before it is changed."""

    def __init__(self, graph: Graph) -> None:
        self._sizes = {
            str(fake(each)): each for each in graph.nodes if isinstance(fake(each), SymInt) and is_given(each)
        }
        #: No work moves past a write to a tensor, so the writes cut the graph into regions.
        self.regions: dict[Node, int] = {}
        region = 0
        for node in graph.nodes:
            region += bool(getattr(getattr(node.target, "_schema", None), "is_mutable", False))
            self.regions[node] = region
        #: These must keep their strides.
        self.pinned: set[Node] = set()
        for node in reversed(graph.nodes):
            if node in self.pinned or depends_on_strides(node):
                self.pinned.update(node.all_input_nodes)

    def reshaped(self, source: Source, shape: Shape) -> Source:
        if is_same(fake(source).shape, shape):
            return source
        sizes = [int(str(size)) if str(size).isdigit() else self._sizes.get(str(size), -1) for size in shape]
        if sizes.count(-1) > 1:
            raise Declined("the graph does not name its dynamic sizes")
        return Step(aten.reshape.default, source, sizes)
