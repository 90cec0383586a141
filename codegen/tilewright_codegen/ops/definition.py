"""What an operation computes, stated in NumPy for the float64 reference. It shares nothing with the kernels."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from tilewright.problems import Operand

Array: TypeAlias = np.ndarray[Any, Any]
#: Indices along each axis of `out`. The elements meant are all their combinations.
Picks: TypeAlias = Sequence[Array]


@dataclass(frozen=True)
class Tensor:
    """An operand whose first element is `values[origin]`. The values repeat, so a short array can be any size."""

    operand: Operand
    values: Array
    origin: int = 0

    def take(self, *indices: Array) -> Array:
        """The elements at indices that broadcast together, one for each axis, as float64."""
        offsets = element_offsets(self.operand, indices, self.origin)
        if offsets.size and offsets.max() >= len(self.values):
            offsets %= len(self.values)
        return self.values.take(offsets).astype(np.float64)


def element_offsets(operand: Operand, indices: Sequence[Array], origin: int = 0) -> Array:
    terms = sorted((index * stride for index, stride in zip(indices, operand.strides, strict=True)), key=np.size)
    return np.asarray(sum(terms, origin))


@dataclass(frozen=True)
class Accumulated:
    """What an activation or a formula is given, as the terms whose sum it is."""

    #: The scaled product first, then any old output and bias.
    terms: Sequence[Array]
    #: `|alpha * scales| * (|a| @ |b|)`
    products: Array


@dataclass(frozen=True)
class Definition:
    """Each function takes a problem of the operation."""

    #: At the picked elements. `tensors["out"]` holds what `out` held before the call.
    accumulated: Callable[[Any, Mapping[str, Tensor], Picks], Accumulated]
    #: The axis of `out` that runs along the product's columns.
    column_axis: Callable[[Any], int]
    #: The inputs in which NaN and infinities have a defined effect.
    nonfinite_inputs: Callable[[Any], Sequence[str]]
    #: The operations up to which `accumulated` gives every element in a few seconds.
    affordable_flops: int
