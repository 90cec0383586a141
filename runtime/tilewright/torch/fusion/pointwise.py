"""Follows the pointwise work after a product, and gives it as a formula for each place where it could stop."""

import heapq
import operator
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import torch
from torch import fx

from ...epilogue import GATINGS, Node
from ...epilogue.formula import PRODUCT_NAMES
from ..tensors import Declined
from .graphs import CONVERT, RESHAPES, Shape, Survey, argument, aten, fake, is_call, is_float, is_one, is_same
from .trees import apply, name, number, subtrees

ACC, GATE, UP = map(name, PRODUCT_NAMES)
_MOST_PARTS = 256  # of a tree. A value that is used twice stands in it twice

_OPERATORS = {
    **{getattr(aten, each): each for each in ("relu", "sigmoid", "tanh", "exp", "abs", "erf", "silu")},
    aten.add: "+",
    aten.sub: "-",
    aten.mul: "*",
    aten.div: "/",
    aten.neg: "negate",
    aten.where: "where",
    aten.minimum: "minimum",
    aten.clamp_max: "minimum",
    aten.maximum: "maximum",
    aten.clamp_min: "maximum",
}
# No equality: it would test a sum that is not rounded against a value that is.
_SIGNS = {aten.lt: "<", aten.le: "<=", aten.gt: ">", aten.ge: ">="}
_COPIES = (aten.clone.default, aten.alias.default, *RESHAPES)
_SPLITS = (aten.split.Tensor, aten.split_with_sizes.default)


class Operand(NamedTuple):
    """A tensor that a formula reads. It is `partial` if it varies along only some of the axes that count rows."""

    node: fx.Node
    kind: str
    #: The shape against which it was broadcast.
    frame: Shape


class Value(NamedTuple):
    """A node's value, and the nodes that work it out from the products."""

    tree: Node
    members: frozenset[fx.Node]
    gating: str | None = None


class Region:
    """All that follows pointwise from some `seeds`. It is worked out in f32, as Inductor's own kernels do."""

    def __init__(self, survey: Survey, seeds: Mapping[fx.Node, Node], *, is_image: bool = False) -> None:
        first = next(iter(seeds))
        self._survey, self._is_image, self._product = survey, is_image, fake(first)
        self._region = survey.regions[first]
        self.values = {node: Value(tree, frozenset([node])) for node, tree in seeds.items()}
        self.operands: dict[str, Operand] = {}
        #: Why the first node that could not join did not.
        self.obstacle: str | None = None

    def grow(self) -> None:
        waiting = sorted({user for node in self.values for user in node.users})
        seen = set(waiting)
        while waiting:
            node = heapq.heappop(waiting)  # in the graph's order, so each input has had its turn
            try:
                self.values[node] = self._value(node)
            except Declined as declined:
                self.obstacle = self.obstacle or str(declined)
                continue
            # A cast to a further type is a rounding that the program means, so nothing joins after it.
            if is_float(node) and fake(node).dtype not in (self._product.dtype, torch.float32):
                continue
            for user in node.users.keys() - seen:
                seen.add(user)
                heapq.heappush(waiting, user)

    def ends(self) -> Iterator[fx.Node]:
        """The nodes that can be a kernel's result, because nothing else needs what leads to them. The last is first."""
        for node in reversed(self.values):
            is_widening = node.target is CONVERT and fake(node).itemsize >= fake(node.args[0]).itemsize
            is_idle = is_call(node, *_COPIES) or (is_widening and is_float(node.args[0]))
            if is_float(node) and not is_idle and self.is_closed(node):
                yield node

    def is_closed(self, end: fx.Node) -> bool:
        tree, members, _ = self.values[end]
        if any(each.operator == "erf" for each in subtrees(tree)) or (GATE in subtrees(tree)) != (UP in subtrees(tree)):
            return False
        return all(user in members for member in members - {end} for user in member.users)

    def tree_of(self, given: object, frame: Shape) -> Node:
        """An argument of a node whose result has this shape."""
        if isinstance(given, int | float):
            return number(given)
        if given in self.values:
            if not is_same(fake(given).shape, frame):
                raise Declined("its result is broadcast")
            return self.values[given].tree
        while is_call(given, aten.expand.default) or _is_exact_cast(given):
            given = given.args[0]  # type: ignore[attr-defined]
        if is_call(given, aten.full.default, aten.scalar_tensor.default) and is_float(given):
            return self.tree_of(_constant(given), frame)
        if not is_float(given) or fake(given).device != self._product.device:
            raise Declined("the next step reads something other than a floating-point tensor on the same device")
        operand = Operand(given, self._kind(fake(given).shape, frame), frame)
        for known, other in self.operands.items():
            if other[:2] == operand[:2] and is_same(other.frame, frame):
                return name(known)
        self.operands[new := f"t{len(self.operands)}"] = operand
        return name(new)

    def _kind(self, shape: Shape, frame: Shape) -> str:
        if all(map(is_one, shape)):
            return "scalar"
        if is_same(shape, frame):
            return "full"
        shape = (1,) * (len(frame) - len(shape)) + tuple(shape)
        if self._is_image:
            if is_one(shape[0]) and all(map(is_one, shape[2:])):
                return "column"
            raise Declined("a convolution's operand has a value for each channel, or for each element")
        if all(map(is_one, shape[:-1])):
            return "column"
        return "row" if is_same(shape, (*frame[:-1], 1)) else "partial"

    def _value(self, node: fx.Node) -> Value:
        if node.op != "call_function" or self._survey.regions.get(node) != self._region:
            raise Declined("no pointwise work follows it")
        inputs = [self.values[each] for each in node.all_input_nodes if each in self.values]
        members = frozenset([node]).union(*(each.members for each in inputs))
        if is_call(node, *_SPLITS, aten.slice.Tensor, operator.getitem):
            return self._half(node, members)
        gatings = {each.gating for each in inputs}
        if len(gatings) > 1:
            raise Declined("it is split in two ways")
        tree = self._tree(node)
        if sum(1 for _ in subtrees(tree)) > _MOST_PARTS:
            raise Declined("its formula is too long")
        return Value(tree, members, gatings.pop())

    def _tree(self, node: fx.Node) -> Node:
        kind, is_real = getattr(node.target, "overloadpacket", None), is_float(node)
        if is_call(node, *_COPIES, CONVERT) and is_real and not (self._is_image and node.target in RESHAPES):
            return self.values[node.args[0]].tree
        is_known = kind in _SIGNS or (is_real and kind in (*_OPERATORS, aten.pow, aten.gelu, aten.reciprocal))
        if not is_known or node.kwargs.keys() - {"alpha", "approximate"} or "mode" in node.target._overloadname:
            raise Declined(f"it is followed by {getattr(kind, '__name__', node.name)}, which no formula has")
        trees = [self.tree_of(each, fake(node).shape) for each in node.args]
        if kind in _SIGNS:
            return apply("compare", *trees, signs=(_SIGNS[kind],))
        if kind is aten.gelu:
            return apply("gelu_tanh" if node.kwargs.get("approximate") == "tanh" else "gelu", *trees)
        if kind is aten.reciprocal:
            return apply("/", number(1), *trees)
        if kind is aten.pow:
            if trees[1] not in (number(2), number(3)):
                raise Declined("a formula has no power but the square and the cube")
            square = apply("*", trees[0], trees[0])
            return square if trees[1] == number(2) else apply("*", square, trees[0])
        if kind in (aten.add, aten.sub):
            factor = trees.pop() if len(trees) > 2 else self.tree_of(node.kwargs.get("alpha", 1), fake(node).shape)
            trees[1] = apply("*", trees[1], factor)
        return apply(_OPERATORS[kind], *trees)

    def _half(self, node: fx.Node, members: frozenset[fx.Node]) -> Value:
        """The gate or the up of a product whose columns hold both."""
        whole, n = node.args[0], self._product.shape[-1]
        refusal = Declined("it is split, but not into a gate and an up")
        if node.target is operator.getitem:
            return Value((GATE, UP)[node.args[1]], members, GATINGS[0])
        if self._is_image or whole not in self.values or self.values[whole].tree != ACC or not isinstance(n, int):
            raise refusal
        is_slice, shape = node.target is aten.slice.Tensor, fake(whole).shape
        axis = argument(node, 1 if is_slice else 2, "dim", 0)
        if n % 2 or axis not in (-1, len(shape) - 1) or not is_same(shape[-1:], [n]):
            raise refusal
        if not is_slice:
            if node.args[1] not in (n // 2, [n // 2] * 2):
                raise refusal
            return Value(ACC, members)
        bounds = argument(node, 2, "start"), argument(node, 3, "end"), argument(node, 4, "step", 1)
        if any(isinstance(each, fx.Node) for each in bounds):
            raise refusal
        columns = range(n)
        parts = (columns[: n // 2], columns[n // 2 :]), (columns[0::2], columns[1::2])
        for gating, halves in zip(GATINGS, parts, strict=True):
            if (taken := columns[slice(*bounds)]) in halves:
                return Value((GATE, UP)[halves.index(taken)], members, gating)
        raise refusal


def _is_exact_cast(node: fx.Node) -> bool:
    return is_call(node, CONVERT) and is_float(node.args[0]) and fake(node).dtype == torch.float32


def _constant(node: fx.Node) -> object:
    """As its tensor's type holds it."""
    value = node.args[1 if node.target is aten.full.default else 0]
    if not isinstance(value, int | float):
        return value
    with torch._subclasses.fake_tensor.unset_fake_temporarily():
        return torch.tensor(float(value), dtype=fake(node).dtype, device="cpu").item()
