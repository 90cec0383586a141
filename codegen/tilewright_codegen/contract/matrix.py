"""A symbolic matrix, and what a kernel may need of one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..recipe import Condition, Pointer, Rule, Term, Value

WORKSPACE_ALIGNMENT = 256


@dataclass(frozen=True, eq=False)
class Matrix:
    """A batch of matrices. Strides count elements, may be negative, and may be 0 along an axis of one element.

    `align` is the pointer's, in bytes. Where `padded` holds, zeros follow each contiguous line up to a whole vector.
    """

    name: Term | str
    pointer: Pointer
    dtype: str
    rows: Value
    columns: Value
    row_stride: Value
    column_stride: Value
    batch_stride: Value
    align: Value
    padded: Condition = False
    #: In a copy that is split into limbs, the distance from each limb's matrices to the next's.
    limb_bytes: Value = 0

    def transposed(self) -> "Matrix":
        return replace(
            self, rows=self.columns, columns=self.rows, row_stride=self.column_stride, column_stride=self.row_stride
        )

    def as_rows(self, order: str) -> "Matrix":
        """The matrix turned so that the lines which are contiguous in `order`, `r` or `c`, are its rows."""
        return self if order == "r" else self.transposed()


@dataclass(frozen=True)
class Need:
    """How a kernel needs an operand to lie.

    The axis that the layout names is `contiguous`; the address and the other strides are multiples of `vector`
    elements; with `whole_vectors`, so is the length of that axis, unless repacking padded it. `further` gives any other
    rule that repacking would cure, such as on the sign or range of a stride; it gets the matrix as `as_rows` turns it.

    A kernel that reads B in several parts says what `part_multiple` of columns each but the last must have.
    With `limbs`, it reads an f32 input from a copy that holds it as three of bf16. A convolution's w that is
    `transposed` has its filters contiguous, in place of its channels.
    """

    vector: int = 1
    contiguous: bool = True
    whole_vectors: bool = True
    further: Callable[[Any], Sequence[Rule]] | None = None
    part_multiple: int | None = None
    limbs: bool = False
    transposed: bool = False
