"""The matrices that quantised operands stand for, element by element in float64. It shares nothing with the kernels."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from tilewright import Problem
from tilewright.ops.block_scales import SCALE_BLOCK
from tilewright.weights import CODES, PANEL, Storage
from tilewright.weights.storage import ORDER, SCALES, ZEROS

from .definition import Array, Tensor

#: With integer test data, every weight is a multiple of this.
FINEST_WEIGHT = 1 / 8
_FLOATS = {"f4e2m1": "float4_e2m1fn", "f8e4m3": "float8_e4m3fn"}


def _decoded(codes: Array, float_type: str) -> Array:
    import ml_dtypes

    return np.asarray(codes.view(getattr(ml_dtypes, float_type)), np.float64)


def code_values(weight: str) -> Array:
    codes = np.arange(1 << CODES[weight].bits, dtype=np.uint8)
    return _decoded(codes, _FLOATS[weight]) if weight in _FLOATS else codes.astype(np.float64)


@dataclass(frozen=True)
class StoredWeight:
    """Stands for the `Tensor` of the buffer `name`, with its rows in the order that they are stored in."""

    storage: Storage
    tensors: Mapping[str, Tensor]
    name: str

    def take(self, matrix: Array, row: Array, column: Array) -> Array:
        code, codes = CODES[self.storage.weight], self.tensors[self.name]
        matrix, (panel, place) = matrix % max(codes.operand.shape[0], 1), np.divmod(column, PANEL)
        words = codes.take(matrix, panel, row // code.per_word, place).astype(np.int64)
        values = code_values(code.name)[words >> np.array(code.shifts)[row % code.per_word] & (1 << code.bits) - 1]
        grouped = matrix, panel, row // self.storage.group if self.storage.group else row * 0, place
        zeros = self.tensors[self.name + ZEROS].take(*grouped) % 256 if self.storage.zeros else code.usual_zero
        scales = self.tensors[self.name + SCALES].take(*grouped)
        if code.has_byte_scales:
            scales = _decoded((scales % 256).astype(np.uint8), "float8_e8m0fnu")
        weights: Array = (values - zeros) * scales
        return weights


@dataclass(frozen=True)
class ScaledMatrix:
    """Stands for A, or for the part of B that starts at `first_column`, with its block scales applied."""

    codes: Tensor
    scales: Tensor
    is_a: bool
    first_column: int = 0

    def take(self, matrix: Array, row: Array, column: Array) -> Array:
        blocks = row if self.is_a else row // SCALE_BLOCK, (self.first_column + column) // SCALE_BLOCK
        values: Array = self.codes.take(matrix, row, column) * self.scales.take(matrix, *blocks)
        return values


Factor: TypeAlias = Tensor | StoredWeight | ScaledMatrix


def matrix_of(problem: Problem, tensors: Mapping[str, Tensor], name: str, first_column: int = 0) -> Factor:
    scale = "scale_a" if name == "a" else "scale_b"
    if scale in problem.block_scales:
        return ScaledMatrix(tensors[name], tensors[scale], name == "a", first_column)
    return StoredWeight(problem.storage, tensors, name) if problem.weight and name != "a" else tensors[name]


def outer_scale(problem: Problem, tensors: Mapping[str, Tensor], rows: Array, columns: Array) -> Array:
    """Alpha, times the scales that are the same all along k."""
    held = np.float64 if problem.dtype == "f64" else np.float32
    scale: Array = np.array(held(problem.alpha), np.float64)
    for name, index in (("scale_a", rows), ("scale_b", columns)):
        if name in tensors and name not in problem.block_scales:
            scale = scale * tensors[name].take(index % max(tensors[name].operand.shape[0], 1))
    return scale


def in_order_of(b: Factor, matrices: Array, a: Array) -> Array:
    """Rows of A, as (row, k) or (batch, row, k), with the columns that meet each of B's stored rows."""
    if not (isinstance(b, StoredWeight) and b.storage.act_order and a.size):
        return a
    order, k = b.tensors[b.name + ORDER], a.shape[-1]
    indices = order.take(matrices[..., None, None] % order.operand.shape[0], np.arange(k)).astype(np.int64) % k
    return np.take_along_axis(a, indices, -1)
