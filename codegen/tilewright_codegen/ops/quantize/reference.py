"""The quantisation in NumPy, from its definition. Its divisions are those of f32, so it has one right result."""

from collections.abc import Mapping

import numpy as np

from tilewright import QuantizeProblem
from tilewright.dtypes import numpy_dtype
from tilewright.ops.block_scales import SCALE_BLOCK
from tilewright.ops.quantize.problem import LEAST_MAGNITUDE

from ..definition import Accumulated, Array, Definition, Picks, Tensor


def _scales(problem: QuantizeProblem, x: Tensor, rows: Array, blocks: Array) -> Array:
    import ml_dtypes

    columns = np.minimum(blocks[:, None] * SCALE_BLOCK + np.arange(SCALE_BLOCK), problem.k - 1)
    magnitudes = abs(x.take(rows[:, None, None], columns)).astype(np.float32).max(-1)
    largest = np.float32(ml_dtypes.finfo(numpy_dtype(problem.out_dtype)).max)
    return np.asarray(np.maximum(magnitudes, np.float32(LEAST_MAGNITUDE)) / largest)


def _accumulated(problem: QuantizeProblem, tensors: Mapping[str, Tensor], picks: Picks) -> Accumulated:
    blocks, of_column = np.unique(picks[1] // SCALE_BLOCK, return_inverse=True)
    scales = _scales(problem, tensors["x"], picks[0], blocks)[:, of_column]
    quotients = (tensors["x"].take(*np.ix_(*picks)).astype(np.float32) / scales).astype(np.float64)
    return Accumulated([quotients], np.zeros_like(quotients))


def _further_outputs(
    problem: QuantizeProblem, tensors: Mapping[str, Tensor], picks: Picks
) -> dict[str, tuple[Picks, Array]]:
    blocks = np.unique(picks[1] // SCALE_BLOCK)
    with np.errstate(invalid="ignore"):
        return {"scales": ((picks[0], blocks), _scales(problem, tensors["x"], picks[0], blocks))}


DEFINITION = Definition(
    accumulated=_accumulated,
    column_axis=lambda _: 1,
    nonfinite_inputs=lambda _: ("x",),
    affordable_flops=2 * 10**7,
    sample_shape=lambda _, reads: (max(reads >> 14, 2), SCALE_BLOCK),
    further_outputs=_further_outputs,
)
