"""A fusion that may be made: one call of a library, and the work that it would replace."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.fx import Node

from ..fused import CHANNELS_LAST, FusedCall, fused
from .graphs import Source, Step, erase_unused, fake, refresh_views


class Candidate(NamedTuple):
    """`kind` is what the report calls it."""

    kind: str
    products: tuple[Node, ...]
    call: FusedCall
    #: The call's node, and what stands for each node that goes.
    step: Step
    results: dict[Node, Source]
    #: The calls that the products would be on their own, with the tensors of each.
    alone: Sequence[tuple[FusedCall, Sequence[Source]]]
    #: How many more kernels, and bytes of memory traffic, Inductor would need beside those. Either may be negative.
    launches_saved: int
    bytes_saved: int

    @property
    def tensors(self) -> Sequence[Source]:
        tensors: Sequence[Source] = self.step.arguments[0]
        return tensors

    def apply(self) -> None:
        first = min(self.results)
        node = self.step.emit(first)
        node.meta |= {key: first.meta[key] for key in ("stack_trace", "nn_module_stack") if key in first.meta}
        # Inductor gives the operator these very strides, so it runs the problem that was estimated.
        node.meta["eager_input_vals"] = (laid_out(self.call, self.tensors), str(self.call)), {}
        made = {old: new.emit(first) for old, new in self.results.items()}
        for old, new in made.items():
            old.replace_all_uses_with(new)
            refresh_views(new)
        for old in made:
            erase_unused(old)


def call_step(call: FusedCall, tensors: Sequence[Source]) -> Step:
    return Step(fused, list(tensors), str(call))


def laid_out(call: FusedCall, tensors: Sequence[Source]) -> list[Tensor]:
    """A call's fake tensors. Inductor lays the images and the weights of a convolution out as its result."""
    found = [fake(each) for each in tensors]
    if not call.method.startswith("conv"):
        return found
    rank = found[0].dim()
    order = CHANNELS_LAST[rank] if call.channels_last else torch.contiguous_format
    return [each.contiguous(memory_format=order) if each.dim() == rank else each for each in found]
