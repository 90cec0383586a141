"""Sends the backward pass of a routed call to the same library, whenever and on whichever thread it runs."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from .dispatch import NODE_ROUTE, Route, hide_from_compiler

_PRODUCT_NODES = ("Mm", "Bmm", "Mv", "Dot", "Addmm", "Baddbmm", "Addmv", "Convolution", "GroupedMm")


def route_gradients(results: Iterable[Tensor | None], earlier_nodes: set[Any], route: Route) -> None:
    """Gives the route to each product's node in the graph of `results`, back to `earlier_nodes`."""
    waiting = [result.grad_fn for result in results if result is not None]
    seen = {None, *earlier_nodes}
    while waiting:
        node = waiting.pop()
        if node not in seen:
            seen.add(node)
            waiting += (following for following, _ in node.next_functions)
            if node.name().startswith(_PRODUCT_NODES):
                node.metadata[NODE_ROUTE] = route
                node.register_hook(_route_next_order)


def nodes_of(values: Iterable[Any]) -> set[Any]:
    return {value.grad_fn for value in values if isinstance(value, Tensor)}


def _route_next_order(gradients: tuple[Tensor | None, ...], incoming: tuple[Tensor | None, ...]) -> None:
    if torch.is_grad_enabled() and (node := torch._C._current_autograd_node()) is not None:  # `create_graph=True`
        earlier = nodes_of(incoming) | {following for following, _ in node.next_functions}
        route_gradients(gradients, earlier, node.metadata[NODE_ROUTE])


hide_from_compiler(_route_next_order)
