"""Problems: what is to be computed, apart from any data."""

from ..operand import FULL_ALIGNMENT, Operand
from ..ops.conv.problem import BUFFERS, CONV_LAYOUTS, DIRECTIONS, ConvProblem, conv_layout
from ..ops.gemm.problem import GEMM_LAYOUTS, GemmProblem
from ..ops.problem import ACTIVATIONS, BIAS_F32, BIAS_NONE, BIAS_OUTPUT_TYPE, SCALES, Fields
from .parse import MOST_CALLS, Problem, as_problem, parse_counted, parse_problem

__all__ = [
    "ACTIVATIONS",
    "BIAS_F32",
    "BIAS_NONE",
    "BIAS_OUTPUT_TYPE",
    "BUFFERS",
    "CONV_LAYOUTS",
    "DIRECTIONS",
    "FULL_ALIGNMENT",
    "GEMM_LAYOUTS",
    "MOST_CALLS",
    "SCALES",
    "ConvProblem",
    "Fields",
    "GemmProblem",
    "Operand",
    "Problem",
    "as_problem",
    "conv_layout",
    "parse_counted",
    "parse_problem",
]
