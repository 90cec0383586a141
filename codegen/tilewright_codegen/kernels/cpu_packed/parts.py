"""A GEMM's input as matrices that are joined along m or n, and read where they lie. parts.j2 has the C++ side."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from ...contract import Matrix
from ...ops.gemm.terms import GemmTerms
from ...recipe import Argument
from ...support.weights import WeightTerms, weights_construct
from .launch import sizes


@dataclass(frozen=True)
class Parts:
    """The rows of each matrix count k. One that is absent has no columns."""

    name: str
    matrices: Sequence[Matrix]

    @property
    def c_type(self) -> str:
        return f"Parts<{len(self.matrices)}>"

    @property
    def arguments(self) -> list[Argument]:
        found = []
        ends = accumulate(matrix.columns for matrix in self.matrices)
        for name, matrix, end in zip(self._names, self.matrices, ends, strict=True):
            strides = {"": matrix.column_stride, "_k": matrix.row_stride, "_batch": matrix.batch_stride}
            found.append(Argument(name, "pointer", matrix.pointer, "const In*"))
            found += sizes(
                **{f"{name}_stride{axis}": stride for axis, stride in strides.items()}, **{f"{name}_end": end}
            )
        return found

    @property
    def construct(self) -> str:
        """A statement that gathers the arguments, for the product `batch`, into a variable of this name."""
        firsts = ["0", *(f"{name}_end" for name in self._names[:-1])]
        lines = "".join(
            f"{{{name} + batch * {name}_stride_batch, {name}_stride, {name}_stride_k, {first}, {name}_end}},\n"
            for name, first in zip(self._names, firsts, strict=True)
        )
        return f"const {self.c_type} {self.name} = {{{{\n{lines}}}}};"

    @property
    def _names(self) -> list[str]:
        return [f"{self.name}{index}" for index in range(len(self.matrices))]


@dataclass(frozen=True)
class WeightParts:
    """A quantised B, in the place of its `Parts`."""

    weights: WeightTerms

    c_type = "Weights"
    construct = weights_construct("b")

    @property
    def arguments(self) -> list[Argument]:
        return self.weights.arguments


def b_of(terms: GemmTerms) -> Parts | WeightParts:
    return WeightParts(terms.weights) if terms.weights else Parts("b", terms.b_parts)
