"""Layers that hold imported weights, for inference."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import ArgumentError
from ..library import Library
from ..weights import Weight
from .fused import FusedCall, Packing, fused
from .libraries import handle_of, library_of


class HeldWeight(nn.Module):  # type: ignore[misc]
    """The weight's arrays are buffers of bytes, so `to` moves them and never converts them."""

    def __init__(self, weight: Weight) -> None:
        super().__init__()
        arrays = {ending: torch.as_tensor(array) for ending, array in weight.arrays.items()}
        self.weight = replace(weight, arrays=arrays)
        for ending, array in arrays.items():
            self.register_buffer(f"packed{ending}", array.view(torch.uint8))

    def packed_arrays(self) -> list[Tensor]:
        return [getattr(self, f"packed{ending}") for ending in self.weight.arrays]

    def extra_repr(self) -> str:
        return f"{', '.join(map(str, self.weight.shape))}, {self.weight.storage}"

    def _apply(self, *arguments: Any, **keywords: Any) -> Any:
        super()._apply(*arguments, **keywords)
        self._follow_buffers()
        return self

    def _load_from_state_dict(self, *arguments: Any, **keywords: Any) -> None:
        super()._load_from_state_dict(*arguments, **keywords)
        self._follow_buffers()  # `assign=True` replaces them

    def _follow_buffers(self) -> None:
        held = zip(self.weight.arrays.items(), self.packed_arrays(), strict=True)
        self.weight = replace(self.weight, arrays={ending: new.view(old.dtype) for (ending, old), new in held})


class QuantisedLinear(HeldWeight):
    """`x @ weight + bias`."""

    def __init__(self, weight: Weight, bias: Tensor | None = None, library: Library | None = None) -> None:
        if len(weight.shape) != 2:
            raise ArgumentError(f"a layer takes a weight (K, N), not {weight.shape}; weight[e] is one expert's")
        super().__init__(weight)
        self.in_features, self.out_features = weight.shape
        self.bias, self._library = frozen(bias), handle_of(library)
        call = FusedCall("gemm", self._library, (Packing.of(self.weight),))
        #: What a compiled graph holds, without a bias and with one.
        self._calls = str(call), str(call._replace(biases=("bias",)))

    def forward(self, x: Tensor) -> Tensor:
        x = usable_input(x)
        bias = None if self.bias is None else usable_bias(self.bias, x)
        if torch.compiler.is_compiling():
            tensors, (plain, with_bias) = [x, *self.packed_arrays()], self._calls
            return fused(tensors, plain) if bias is None else fused([*tensors, bias], with_bias)
        return library_of(self._library).gemm(x, self.weight, bias=bias)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, bias={self.bias is not None}"


def frozen(bias: Tensor | None) -> nn.Parameter | None:
    return None if bias is None else nn.Parameter(bias.detach(), requires_grad=False)


def usable_input(x: Tensor) -> Tensor:
    if x.requires_grad and torch.is_grad_enabled():
        raise ArgumentError("a quantised layer records no gradient; call the model under torch.no_grad()")
    is_cast = not x.is_meta and torch.is_autocast_enabled(x.device.type)
    return x.to(torch.get_autocast_dtype(x.device.type)) if is_cast else x


def usable_bias(bias: Tensor, x: Tensor) -> Tensor:
    """A bias, like a router's weights, is f32 or of x's type."""
    return bias if bias.dtype in (x.dtype, torch.float32) else bias.float()
