"""The matrix product in float64, from its definition."""

from collections.abc import Mapping

import numpy as np

from tilewright import GemmProblem
from tilewright.ops.gemm.problem import PARTS

from ..definition import Accumulated, Definition, Picks, Tensor
from ..weight_reference import in_order_of, matrix_of, outer_scale


def _accumulated(problem: GemmProblem, tensors: Mapping[str, Tensor], picks: Picks) -> Accumulated:
    (batches, rows, columns), at, along_k = picks, np.ix_(*picks), np.arange(problem.k)
    a = matrix_of(problem, tensors, "a").take(*np.ix_(batches, rows, along_k))
    a = in_order_of(matrix_of(problem, tensors, "b"), batches, a)
    b, start = np.empty((len(batches), problem.k, len(columns))), 0
    for name, width in zip(PARTS, problem.parts or (problem.n,), strict=False):
        inside = (start <= columns) & (columns < start + width)
        part = matrix_of(problem, tensors, name, start)
        b[..., inside] = part.take(*np.ix_(batches, along_k, columns[inside] - start))
        start += width
    held = np.float64 if problem.dtype == "f64" else np.float32
    scale = outer_scale(problem, tensors, *at[1:])
    terms = [scale * (a @ b)]
    if problem.beta:
        terms.append(float(held(problem.beta)) * tensors["out"].take(*at))
    if problem.bias:
        terms.append(tensors["bias"].take(at[2]))
    return Accumulated(terms, abs(scale) * (abs(a) @ abs(b)))


DEFINITION = Definition(
    accumulated=_accumulated,
    column_axis=lambda _: 2,
    nonfinite_inputs=lambda problem: ("a",) if problem.weight else problem.inputs,
    affordable_flops=2 * 10**10,
)
