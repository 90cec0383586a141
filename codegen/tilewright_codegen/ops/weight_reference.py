"""The weights that a repacked form stands for, element by element in float64. It shares nothing with the kernels."""

from collections.abc import Mapping

import ml_dtypes
import numpy as np

from tilewright.weights import CODES, PANEL, Storage
from tilewright.weights.storage import ORDER, SCALES, ZEROS

from .definition import Array, Tensor

_FLOATS = {"f4e2m1": ml_dtypes.float4_e2m1fn, "f8e4m3": ml_dtypes.float8_e4m3fn}


def code_values(weight: str) -> Array:
    codes = np.arange(1 << CODES[weight].bits, dtype=np.uint8)
    return (codes.view(_FLOATS[weight]) if weight in _FLOATS else codes).astype(np.float64)


def stored_weights(
    storage: Storage, tensors: Mapping[str, Tensor], name: str, batches: Array, k: int, columns: Array
) -> Array:
    """Some columns of the buffer `name`, as (batch, k, column), with the rows in the order that they are stored in."""
    code, codes = CODES[storage.weight], tensors[name]
    matrix, row, column = np.ix_(batches % max(codes.operand.shape[0], 1), np.arange(k), columns)
    panel, place = np.divmod(column, PANEL)
    words = codes.take(matrix, panel, row // code.per_word, place).astype(np.int64)
    values = code_values(storage.weight)[words >> np.array(code.shifts)[row % code.per_word] & (1 << code.bits) - 1]
    grouped = matrix, panel, row // (storage.group or max(k, 1)), place
    zeros = tensors[name + ZEROS].take(*grouped) % 256 if storage.zeros else code.usual_zero
    scales = tensors[name + SCALES].take(*grouped)
    if code.has_byte_scales:
        scales = (scales % 256).astype(np.uint8).view(ml_dtypes.float8_e8m0fnu).astype(np.float64)
    weights: Array = (values - zeros) * scales
    return weights


def in_stored_order(a: Array, tensors: Mapping[str, Tensor], name: str, batches: Array) -> Array:
    """Rows of A, as (batch, row, k), with the columns that meet each stored row."""
    if not a.size:
        return a
    order, k = tensors[name + ORDER], a.shape[-1]
    indices = order.take(*np.ix_(batches % order.operand.shape[0], np.arange(k))).astype(np.int64) % k
    return np.take_along_axis(a, indices[:, None], -1)
