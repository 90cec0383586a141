"""What an operation computes, stated in NumPy for the float64 reference. It shares nothing with the kernels."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from tilewright.problems import Operand, Problem

Array: TypeAlias = np.ndarray[Any, Any]
#: Indices along each axis of `out`. The elements meant are all their combinations.
Picks: TypeAlias = Sequence[Array]
#: The least and the greatest right value of each element. Both are NaN where only that is right.
Bounds: TypeAlias = tuple[Array, Array]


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
class Arithmetic:
    """What a sound kernel may do to a product."""

    #: To the inputs' type, as float64.
    rounded: Callable[[Array], Array]
    #: The error of a sum, over the sum of its terms' magnitudes.
    sum_error: float
    #: Whether the data are small integers times powers of two, and the device sums those without error.
    is_exact: bool


@dataclass(frozen=True)
class Chain:
    """An operation that goes on after its formula. Both functions take the problem, its tensors and the picks."""

    #: All up to the formula that the picked elements need, as a problem of another operation, with its tensors.
    first: Callable[[Any, Mapping[str, Tensor], Picks], tuple[Problem, Mapping[str, Tensor]]]
    #: The picked elements before their last rounding, given that problem's whole output.
    rest: Callable[[Any, Mapping[str, Tensor], Picks, Bounds, Arithmetic], Bounds]


@dataclass(frozen=True)
class Definition:
    """Each function takes a problem of the operation."""

    #: At the picked elements. `tensors["out"]` holds what `out` held before the call.
    accumulated: Callable[[Any, Mapping[str, Tensor], Picks], Accumulated] | Chain
    #: The axis of `out` that runs along the product's columns.
    column_axis: Callable[[Any], int]
    #: The inputs in which NaN and infinities have a defined effect.
    nonfinite_inputs: Callable[[Any], Sequence[str]]
    #: The operations up to which `accumulated` gives every element in a few seconds.
    affordable_flops: int
    #: The inputs that cannot be drawn like any other, given whether data are integers, and a seed. The seed 0 gives
    #: what a model would, and is the one for timing.
    chosen_arrays: Callable[[Any, bool, int], Mapping[str, Array]] = lambda *_: {}
    #: The share of each input that a call with those arrays reads, where that is not all of it.
    used_shares: Callable[[Any], Mapping[str, float]] = lambda _: {}
    #: Which of the picked elements must keep their old values.
    untouched: Callable[[Any, Mapping[str, Tensor], Picks], Array] = lambda *_: np.array(False)
    #: How many places to pick along each axis for about so many reads, unless it is as for a batch of products.
    sample_shape: Callable[[Any, int], Sequence[int] | None] = lambda *_: None
    #: For each output beside `out`, the elements that go with the picked ones, and their only right values.
    further_outputs: Callable[[Any, Mapping[str, Tensor], Picks], Mapping[str, tuple[Picks, Array]]] = lambda *_: {}
