"""Recognises a layer of experts that is written with two grouped products, as transformers' `grouped_mm` is.

    sorted_ids, order = sort(ids.flatten())
    offsets = cumsum(histc(sorted_ids))
    rows = f(grouped_mm(x[order // top], gate_up, offsets) + bias[sorted_ids])
    rows = grouped_mm(rows, down, offsets) + down_bias[sorted_ids]
    y = (rows, back in their tokens' order, times the weights).view(tokens, top, hidden).sum(1)

Every step is checked, so a layer that differs is left as it is.
"""

import operator

import torch
from torch.fx import Node

from ..fused import FusedCall, type_name
from ..tensors import Declined
from .candidates import Candidate, call_step
from .formulas import Epilogue
from .graphs import (
    CONVERT,
    RESHAPES,
    Shape,
    Size,
    Source,
    argument,
    aten,
    byte_count,
    converted,
    fake,
    is_call,
    is_float,
    is_same,
)
from .layers import Proposer
from .pointwise import ACC, Region
from .products import is_grouped_product

_SORTS = (aten.sort.default, aten.sort.stable)
#: Beside the products, Inductor sorts, counts, adds the counts up, gathers, gates, scatters and sums.
_OTHER_KERNELS = 7


def second_product(first: Node) -> Node | None:
    """The grouped product that follows this one with the same groups."""
    offsets = argument(first, 2, "offs")
    alike = sorted(filter(is_grouped_product, offsets.users)) if offsets else []
    return alike[1] if len(alike) == 2 and alike[0] is first else None


def expert_layer(proposer: Proposer, first: Node, second: Node) -> Candidate:
    survey, (gate_up, down) = proposer.survey, (first.args[1], second.args[1])
    for product in (first, second):
        if fake(product.args[0]).dim() != 2 or fake(product.args[1]).dim() != 3 or not is_float(product):
            raise _unknown("its products are not of rows by a stack of matrices")
        if argument(product, 3, "bias") or fake(product).dtype != fake(gate_up).dtype:
            raise _unknown("a product has a bias or a type of its own")
    routing = _Routing(argument(first, 2, "offs"), fake(gate_up).shape[0])
    x, top = routing.tokens(first.args[0])
    choices = fake(x).shape[0], top

    start, bias = routing.past_bias(first)
    region = Region(survey, {start: ACC})
    region.grow()
    middle = second.args[0]
    if middle not in region.values or not region.is_closed(middle) or len(middle.users) > 1:
        raise _unknown(f"no formula gives the work between its products: {region.obstacle}")
    tree, _, gating = region.values[middle]
    if region.operands or not is_same(fake(middle).shape[:1], fake(first).shape[:1]):
        raise _unknown("the work between its products reads other tensors")
    spelling = proposer.speller.spell(Epilogue(tree, {}), gating, has_activation=False)

    rows, down_bias = routing.past_bias(second)
    end, weights = routing.weighted_sum(rows, (*choices, fake(second).shape[1]))
    if survey.regions[end] != survey.regions[first]:
        raise _unknown("a tensor is changed in the middle of it")
    dtype = fake(gate_up).dtype
    weights = converted(weights, dtype if fake(weights).dtype == dtype else torch.float32)
    biases = {key: each for key, each in {"bias": bias, "down_bias": down_bias}.items() if each is not None}
    call = FusedCall(
        "experts",
        proposer.library,
        (None, None),
        tuple(biases),
        (),
        spelling.numbers,
        spelling.options,
        type_name(fake(end)),
    )
    routed = (survey.reshaped(each, choices) for each in (routing.ids, weights))
    step = call_step(call, [converted(x, dtype), *routed, gate_up, down, *biases.values()])
    # The gathered rows are written and read, and so are the products before the gate and before the sum.
    moved = 2 * (byte_count(first.args[0]) + byte_count(first) + byte_count(second))
    return Candidate("experts", (first, second), call, step, {end: step}, (), _OTHER_KERNELS, moved)


class _Routing:
    """The sort of the choices by expert, found from the offsets of the groups."""

    def __init__(self, offsets: Node, experts: int) -> None:
        self._experts, sums = experts, _uncast(offsets)
        counts = _uncast(sums.args[0]) if is_call(sums, aten.cumsum.default) else None
        if not is_call(counts, aten.histc.default) or experts == 1:
            raise _unknown("its groups are not a count of sorted ids")
        bins = [argument(counts, at, key, 0) for at, key in enumerate(("bins", "min", "max"), 1)]
        if bins != [experts, 0, experts - 1]:
            raise _unknown("its groups are not one for each expert")
        counted = counts.args[0]
        ids = counted.args[0] if is_call(counted, CONVERT) and fake(counted).itemsize >= 4 else counted
        taken = _indexed(ids)[1] or ids
        if not (is_call(taken, operator.getitem) and _is_ascending_sort(taken.args[0])):
            raise _unknown("its groups are not a count of sorted ids")
        self._sort: Node = taken.args[0]
        self.ids: Node = self._sort.args[0]
        if not self._is_sorted_ids(ids) or fake(self.ids).dtype not in (torch.int32, torch.int64):
            raise _unknown("its groups are not a count of sorted ids")

    def tokens(self, rows: Node) -> tuple[Node, Size]:
        """The tensor whose rows were gathered, and how many experts each chose."""
        rows = self._unmasked(rows.args[0] if is_call(rows, CONVERT) else rows)
        x, index = _indexed(rows)
        is_quotient = is_call(index, aten.div.Tensor_mode) and index.kwargs["rounding_mode"] in ("floor", "trunc")
        if (is_quotient or is_call(index, aten.floor_divide.default)) and self._is_order(index.args[0]):
            top = fake(divisor) if isinstance(divisor := index.args[1], Node) else divisor
        elif self._is_order(index):  # each token's row was repeated first
            repeated, token = _indexed(x)
            x, top = (repeated, count) if (count := _repeats(token)) else (x, 1)
        else:
            top = None
        if not (isinstance(top, Size) and is_float(x) and is_same([fake(x).shape[0] * top], fake(self.ids).shape)):
            raise _unknown("its rows are not those of the tokens, sorted by expert")
        return x, top

    def past_bias(self, product: Node) -> tuple[Node, Node | None]:
        """A product with its experts' biases added and its unused rows cleared, and those biases."""
        node, bias = product, None
        while len(node.users) == 1:
            user = next(iter(node.users))
            if is_call(user, aten.add.Tensor) and user.args[0] is node and node is product and not user.kwargs:
                table, index = _indexed(user.args[1])
                if is_call(index, aten.clamp_max.default) and index.args[1] == self._experts - 1:
                    index = index.args[0]
                if not (
                    self._is_sorted_ids(index) and is_same(fake(table).shape, (self._experts, fake(node).shape[1]))
                ):
                    break
                bias = table
            elif self._unmasked(user) is not node and not (
                is_call(user, CONVERT) and fake(user).dtype == fake(product).dtype
            ):
                break
            node = user
        return node, bias

    def weighted_sum(self, node: Node, shape: Shape) -> tuple[Node, Source]:
        """The layer's result and its routing weights, from the second product's rows."""
        is_sorted, weights, dtype = True, None, fake(node).dtype
        while len(node.users) == 1:
            user = next(iter(node.users))
            if is_call(user, aten.sum.dim_IntList) and list(user.args[1]) in ([1], [-2]) and fake(user).dim() == 2:
                if is_sorted or weights is None or not is_same(fake(node).shape, shape):
                    break
                later = next(iter(user.users)) if len(user.users) == 1 else None
                return later if is_call(later, CONVERT) and fake(later).dtype == dtype else user, weights
            if is_call(user, aten.mul.Tensor) and weights is None:
                weights = self._weights(user.args[user.args[0] is node], node, is_sorted, shape)
            elif is_sorted and self._unsorts(user, node):
                is_sorted = False
            elif not (
                (is_sorted and self._unmasked(user) is node)
                or (not is_sorted and is_call(user, *RESHAPES))
                or (is_call(user, CONVERT) and fake(user).dtype in (dtype, torch.float32))
            ):
                break
            node = user
        raise _unknown("its result is not the weighted sum of each token's rows")

    def _weights(self, factor: Node, rows: Node, is_sorted: bool, shape: Shape) -> Node:
        lengths = fake(rows).shape
        if (
            not is_float(factor)
            or not is_same(fake(factor).shape, (*lengths[:-1], 1))
            or not is_same(lengths[-1:], shape[-1:])
        ):
            raise _unknown("it has no weight for each row")
        if not is_sorted:
            return factor
        while is_call(factor, aten.unsqueeze.default, *RESHAPES):
            factor = factor.args[0]
        weights, index = _indexed(factor)
        if not self._is_order(index) or not is_same([fake(weights).numel()], fake(self.ids).shape):
            raise _unknown("its weights are not sorted as its rows are")
        return weights

    def _unsorts(self, node: Node, rows: Node) -> bool:
        if self._scattered(node) is rows:
            return True
        source, inverse = _indexed(node)
        if source is not rows or inverse is None:
            return False
        if is_call(inverse, operator.getitem) and inverse.args[1] == 1 and _is_ascending_sort(inverse.args[0]):
            return self._is_order(inverse.args[0].args[0])
        return _is_count(self._scattered(inverse))

    def _scattered(self, node: Node) -> Node | None:
        """What a node has put in the places that the order names."""
        is_put = is_call(node, aten.index_put.default) and not argument(node, 3, "accumulate", False)
        if is_put and len(node.args[1]) == 1 and self._is_order(node.args[1][0]):
            return node.args[2] if is_same(fake(node).shape, fake(node.args[2]).shape) else None
        return None

    def _unmasked(self, node: Node) -> Node:
        """Without the step that clears the rows of ids past the last expert. `experts` skips those by itself."""
        if not is_call(node, aten.where.self):
            return node
        mask, fill, rows = node.args
        is_zero = (is_call(fill, aten.full.default) and fill.args[1] == 0) or (
            is_call(fill, aten.scalar_tensor.default) and fill.args[0] == 0
        )
        test = mask.args[0] if is_call(mask, aten.unsqueeze.default) and mask.args[1] in (1, -1) else None
        is_past = is_call(test, aten.ge.Scalar) and self._is_sorted_ids(test.args[0]) and test.args[1] == self._experts
        return rows if is_zero and is_past else node

    def _is_order(self, node: Node | None) -> bool:
        return is_call(node, operator.getitem) and node.args == (self._sort, 1)

    def _is_sorted_ids(self, node: Node | None) -> bool:
        source, index = _indexed(node)
        return (is_call(node, operator.getitem) and node.args == (self._sort, 0)) or (
            source is self.ids and self._is_order(index)
        )


def _indexed(node: Node) -> tuple[Node, Node]:
    """The two sides of `source[index]`, or None for both."""
    is_rows = is_call(node, aten.index.Tensor) and len(node.args[1]) == 1
    return (node.args[0], node.args[1][0]) if is_rows else (None, None)


def _uncast(node: Node) -> Node:
    return node.args[0] if is_call(node, CONVERT) and fake(node).itemsize >= 4 else node


def _is_ascending_sort(node: Node) -> bool:
    return is_call(node, *_SORTS) and fake(node.args[0]).dim() == 1 and not argument(node, 2, "descending", False)


def _is_count(node: Node | None) -> bool:
    """Whether it is 0, 1, 2 and so on."""
    return is_call(node, torch.ops.prims.iota.default) and (node.kwargs["start"], node.kwargs["step"]) == (0, 1)


def _repeats(node: Node | None) -> int | None:
    """How often each number stands in a list such as 0, 0, 1, 1, 2, 2."""
    while is_call(node, *RESHAPES, aten.clone.default):
        node = node.args[0]
    column = node.args[0] if is_call(node, aten.expand.default) and fake(node).dim() == 2 else None
    is_column = is_call(column, aten.unsqueeze.default) and column.args[1] in (1, -1) and _is_count(column.args[0])
    return fake(node).shape[1] if is_column else None


def _unknown(reason: str) -> Declined:
    return Declined(f"it is no layer of experts that the library knows: {reason}")
