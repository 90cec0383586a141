"""Layers that take the place of a transformers module of experts whose weights are quantised."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import TilewrightWarning
from ..library import Library
from ..weights import Weight
from .expert_gates import Gate
from .fused import FusedCall, Packing, fused
from .libraries import handle_of, library_of, runtime_of
from .quantised_layers import HeldWeight, QuantisedLinear, frozen, usable_bias, usable_input

Activation = Callable[[Tensor], Tensor]


class QuantisedExperts(nn.Module):  # type: ignore[misc]
    """One call of `experts`. `activation` is the `gate` in PyTorch, for a library that lacks the instance."""

    def __init__(
        self,
        matrices: Sequence[Weight],
        biases: Sequence[Tensor | None],
        gate: Gate,
        activation: Activation,
        library: Library,
    ) -> None:
        super().__init__()
        self.gate_up, self.down = map(HeldWeight, matrices)
        self.bias, self.down_bias = map(frozen, biases)
        self._activation, self._library = activation, handle_of(library)
        self._biases = tuple(name for name in ("bias", "down_bias") if getattr(self, name) is not None)
        options = {"epilogue": gate.epilogue} | ({"gating": gate.gating} if "gate" in gate.epilogue else {})
        numbers = dict(zip(gate.names, gate.values, strict=True))
        self._formula: dict[str, Any] = {**options, "operands": numbers}
        packings = Packing.of(self.gate_up.weight), Packing.of(self.down.weight)
        as_text = tuple((name, repr(value)) for name, value in numbers.items())
        self._call = str(FusedCall("experts", self._library, packings, self._biases, (), as_text, (*options.items(),)))

    def forward(self, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        x = usable_input(hidden_states)
        inputs: tuple[Any, Any, Any] = x, top_k_index, usable_bias(top_k_weights, x)
        biases: dict[str, Any] = {name: usable_bias(getattr(self, name), x) for name in self._biases}
        if torch.compiler.is_compiling():
            tensors = [*inputs, *self.gate_up.packed_arrays(), *self.down.packed_arrays(), *biases.values()]
            return fused(tensors, self._call).to(hidden_states.dtype)
        library = library_of(self._library)
        try:
            result = library.experts(*inputs, self.gate_up.weight, self.down.weight, **biases | self._formula)
        except runtime_of(library).UnservedError as error:
            warnings.warn(f"quantised experts run one at a time: {error}", TilewrightWarning, stacklevel=1)
            result = _one_at_a_time(*inputs, self.down.weight.shape[0], self._expert)
        return result.to(hidden_states.dtype)

    def _expert(self, expert: int, x: Tensor) -> Tensor:
        def product(x: Tensor, held: HeldWeight, bias: Tensor | None) -> Tensor:
            own = None if bias is None else usable_bias(bias[expert], x)
            return library_of(self._library).gemm(x, held.weight[expert], bias=own)

        return product(self._activation(product(x, self.gate_up, self.bias)), self.down, self.down_bias)


class SeparateExperts(nn.Module):  # type: ignore[misc]
    """For weights that no one call takes. Each expert is the layers that are joined for the gate, and the one down."""

    def __init__(self, experts: Sequence[Sequence[QuantisedLinear]], activation: Activation) -> None:
        super().__init__()
        self.layers = nn.ModuleList(map(nn.ModuleList, experts))
        self._activation = activation

    def forward(self, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        return _one_at_a_time(hidden_states, top_k_index, top_k_weights, len(self.layers), self._expert)

    def _expert(self, expert: int, x: Tensor) -> Tensor:
        *ups, down = self.layers[expert]
        return down(self._activation(torch.cat([layer(x) for layer in ups], -1)))


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _one_at_a_time(x: Tensor, ids: Tensor, weights: Tensor, count: int, run: Callable[[int, Tensor], Tensor]) -> Tensor:
    total = torch.zeros_like(x, dtype=torch.float32)
    for expert in ids.unique().tolist():
        if 0 <= expert < count:
            tokens, ranks = torch.where(ids == expert)
            total.index_add_(0, tokens, run(expert, x[tokens]).float() * weights[tokens, ranks, None].float())
    return total.to(x.dtype)
