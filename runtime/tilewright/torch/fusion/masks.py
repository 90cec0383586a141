"""Proves that a mask of attention hides nothing, or is the causal mask, by looking at each of its values."""

from enum import Enum
from itertools import product

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.utils._python_dispatch import _disable_current_modes

from ..tensors import Declined
from .constants import Constants
from .graphs import aten, fake, is_call

#: What PyTorch may put for "hidden" where it turns a boolean mask into a bias for cuDNN.
_CUDNN_FILL = -65504.0
#: Rows that are compared at a time, so that comparing needs little memory.
_ROWS = 256


class Pattern(Enum):
    OPEN = "hides nothing"
    CAUSAL = "is causal"


class Masks:
    """Each layer has its own copy of a model's mask, so what is found for one is kept for the others."""

    def __init__(self, graph: Graph) -> None:
        self._constants = Constants(graph)
        self._found: dict[Node, Pattern | str] = {}

    def pattern(self, bias: Node) -> Pattern:
        """Declines any other mask. The reason goes on from "its mask"."""
        # A batch may be dynamic where the mask that is spread over it is not.
        while is_call(bias, aten.expand.default) and _last_sizes(bias) == _last_sizes(bias.args[0]):
            bias = bias.args[0]
        bias = self._constants.original(bias)
        if bias not in self._found:
            try:
                self._found[bias] = _pattern_of(self._constants.value(bias))
            except Declined as declined:
                self._found[bias] = str(declined)
        if isinstance(found := self._found[bias], str):
            raise Declined(found)
        return found


def _last_sizes(node: Node) -> str:
    """As text, since comparing dynamic sizes would add a guard."""
    return str(fake(node).shape[-2:])


def _pattern_of(bias: Tensor) -> Pattern:
    if not bias.is_floating_point() or bias.dim() < 2:
        raise Declined("is no matrix of floats")
    with _disable_current_modes():
        places = (range(size if stride else 1) for size, stride in zip(bias.shape[:-2], bias.stride(), strict=False))
        matrices = [bias[place] for place in product(*places)] if bias.numel() else []
        if not any(rows.any() for each in matrices for rows in each.split(_ROWS)):
            return Pattern.OPEN
        if all(map(_is_causal, matrices)):
            return Pattern.CAUSAL
    raise Declined("is not the plain causal one")


def _is_causal(bias: Tensor) -> bool:
    """Whether query i sees the keys up to i with no bias, and no others."""
    queries, keys = (torch.arange(size, device="cpu") for size in bias.shape)
    least = torch.finfo(bias.dtype).min
    return all(
        torch.where(keys <= query[:, None], rows == 0, (rows <= least) | (rows == _CUDNN_FILL)).all()
        for query, rows in zip(queries.split(_ROWS), bias.split(_ROWS), strict=True)
    )
