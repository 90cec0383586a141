"""How a GPU widens a weight's codes exactly, two at a time, for a matrix instruction."""

from dataclasses import dataclass

import numpy as np

from tilewright.weights import Code

from ..source import Fragment
from ..targets import Target
from .weights import weights_construct, weights_definition

#: About how many instructions each method takes for a pair.
_INSTRUCTIONS = {"carrier": 3, "table": 3.5, "product": 4.25, "fields": 5}
_NAN_INSTRUCTIONS = 3
_CONVERSION_INSTRUCTIONS = 2  # from f16 to bf16


def weights_source(code: Code, dtype: str, target: Target) -> dict[str, object]:
    """For a template: the `definition` of the weights, that of their `pairs`, and the statement to `construct` them."""
    pairs = PairWidening(code, dtype, target).definition
    return {"definition": weights_definition(code.name), "pairs": pairs, "construct": weights_construct("weights")}


@dataclass(frozen=True)
class PairWidening:
    code: Code
    dtype: str
    target: Target

    @property
    def definition(self) -> Fragment:
        """The C++ function `widen_pair`, for file scope."""
        context = {"code": self.code, "dtype": self.dtype, "half": self._half, "method": self._method}
        return Fragment("support/weight_pairs.j2", context | (self._tables if self._method == "table" else {}))

    @property
    def instructions(self) -> float:
        converting = _CONVERSION_INSTRUCTIONS * (self._half != self.dtype)
        return _INSTRUCTIONS[self._method] + _NAN_INSTRUCTIONS * self.code.has_nan + converting

    @property
    def _method(self) -> str:
        if self.code.is_integer:
            return "carrier"
        if self.code.bits == 4 and self.target.kind == "hip":
            return "table"
        # In f16 the product's two copies would overlap.
        return "product" if self.code.bits == 4 and self.dtype == "bf16" else "fields"

    @property
    def _half(self) -> str:
        """Only NVIDIA computes with pairs of bf16, whose mantissa is too short for an integer of 8 bits."""
        is_direct = self.target.kind == "cuda" and not (self.code.is_integer and self.code.bits == 8)
        return self.dtype if is_direct or self._method == "table" else "f16"

    @property
    def _tables(self) -> dict[str, int]:
        """The lower and the upper bytes of the eight magnitudes."""
        magnitudes = self.code.values[:8].astype("<f2" if self.dtype == "f16" else "<f4")
        low, high = magnitudes.view(np.uint8).reshape(8, -1).T[-2:]
        return {
            name: int.from_bytes(bytes(each), "little") for name, each in (("low_bytes", low), ("high_bytes", high))
        }
