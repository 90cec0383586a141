"""A quantisation as symbols."""

from typing import NamedTuple

from tilewright.ops.block_scales import SCALE_BLOCK

from ...contract import Matrix, Request
from ...recipe import Pointer, Value, ceil_div, field


class QuantizeTerms(NamedTuple):
    """Each has any strides."""

    x: Matrix
    out: Matrix
    scales: Matrix


def quantize_terms(request: Request) -> QuantizeTerms:
    def matrix(name: str, dtype: str, columns: Value, align: Value) -> Matrix:
        strides = field(f"{name}_stride_m"), field(f"{name}_stride_k")
        return Matrix(name, Pointer(name), dtype, field("m"), columns, *strides, 0, align)

    return QuantizeTerms(
        matrix("x", request.dtype, field("k"), field("x_align")),
        matrix("out", request.out_dtype, field("k"), field("out_align")),
        matrix("scales", "f32", ceil_div(field("k"), SCALE_BLOCK), 4),
    )
