"""The epilogue's part of a symbolic problem."""

from dataclasses import dataclass, replace
from typing import Any

from ..recipe import Pointer

_NULL = Pointer("")


@dataclass(frozen=True, eq=False)
class EpilogueTerms:
    """What follows the product. Bias and scales are contiguous and only element-aligned; absent ones are null.

    `bias_kind` is one of `tilewright.problems.BIAS_*`, and `activation` indexes `ACTIVATIONS`. The bias of element
    (i, j) is at `batch * bias_stride_batch + i * bias_stride_m + j * bias_stride_n`, where one of the last two strides
    is 1 and the other 0. Its scales are at `i * scale_a_stride` and `j * scale_b_stride`, with strides of 0 or 1.
    """

    alpha: Any = 1.0
    beta: Any = 0.0
    activation: Any = 0
    bias: Pointer = _NULL
    bias_kind: Any = 0
    bias_stride_m: Any = 0
    bias_stride_n: Any = 1
    bias_stride_batch: Any = 0
    scale_a: Pointer = _NULL
    scale_b: Pointer = _NULL
    scale_a_stride: Any = 0
    scale_b_stride: Any = 0
    has_scales: Any = False

    def transposed(self) -> "EpilogueTerms":
        return replace(
            self,
            bias_stride_m=self.bias_stride_n,
            bias_stride_n=self.bias_stride_m,
            scale_a=self.scale_b,
            scale_b=self.scale_a,
            scale_a_stride=self.scale_b_stride,
            scale_b_stride=self.scale_a_stride,
        )
