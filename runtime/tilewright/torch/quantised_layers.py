"""Layers that hold imported weights, for inference."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import ArgumentError
from ..library import Library
from ..weights import Weight
from .fused import FusedCall, Packing, fused
from .libraries import handle_of, library_of


class QuantisedLinear(nn.Module):  # type: ignore[misc]
    """`x @ weight + bias`. The weight's arrays are buffers of bytes, so `to` moves them and never converts them."""

    def __init__(self, weight: Weight, bias: Tensor | None = None, library: Library | None = None) -> None:
        super().__init__()
        if len(weight.shape) != 2:
            raise ArgumentError(f"a layer takes a weight (K, N), not {weight.shape}; weight[e] is one expert's")
        arrays = {ending: torch.as_tensor(array) for ending, array in weight.arrays.items()}
        self.in_features, self.out_features = weight.shape
        self.weight, self._library = replace(weight, arrays=arrays), handle_of(library)
        self.bias = None if bias is None else nn.Parameter(bias.detach(), requires_grad=False)
        call = FusedCall("gemm", self._library, (Packing.of(self.weight),))
        self._calls = (
            str(call),
            str(call._replace(biases=("bias",))),
        )  # what a compiled graph holds, without and with one
        for ending, array in arrays.items():
            self.register_buffer(f"packed{ending}", array.view(torch.uint8))

    def forward(self, x: Tensor) -> Tensor:
        if x.requires_grad and torch.is_grad_enabled():
            raise ArgumentError("a quantised layer records no gradient; call the model under torch.no_grad()")
        if torch.is_autocast_enabled(x.device.type):
            x = x.to(torch.get_autocast_dtype(x.device.type))
        bias = self.bias
        if bias is not None and bias.dtype not in (x.dtype, torch.float32):
            bias = bias.float()
        if torch.compiler.is_compiling():
            arrays = [getattr(self, f"packed{ending}") for ending in self.weight.arrays]
            return fused([x, *arrays] if bias is None else [x, *arrays, bias], self._calls[bias is not None])
        return library_of(self._library).gemm(x, self.weight, bias=bias)

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.out_features}, {self.weight.storage}, bias={self.bias is not None}"

    def _apply(self, *arguments: Any, **keywords: Any) -> Any:
        super()._apply(*arguments, **keywords)
        held = self.weight.arrays.items()
        arrays = {ending: getattr(self, f"packed{ending}").view(array.dtype) for ending, array in held}
        self.weight = replace(self.weight, arrays=arrays)
        return self


class QuantisedExperts(nn.Module):  # type: ignore[misc]
    """Takes the place of a transformers module of experts, and runs them one at a time.

    Each expert is its layers: those whose outputs are joined for the `gate`, and then the one down.
    """

    def __init__(self, experts: Sequence[Sequence[QuantisedLinear]], gate: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(map(nn.ModuleList, experts))
        self.gate = gate

    def forward(self, hidden_states: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
        total = torch.zeros_like(hidden_states, dtype=torch.float32)
        for expert in ids.unique().tolist():
            if 0 <= expert < len(self.layers):
                tokens, ranks = torch.where(ids == expert)
                x, (*ups, down) = hidden_states[tokens], self.layers[expert]
                y = down(self.gate(torch.cat([layer(x) for layer in ups], -1)))
                total.index_add_(0, tokens, y.float() * weights[tokens, ranks, None].float())
        return total.to(hidden_states.dtype)
