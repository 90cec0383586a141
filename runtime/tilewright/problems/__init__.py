"""Problems: what is to be computed, apart from any data."""

from ..epilogue import ACTIVATIONS
from ..operand import FULL_ALIGNMENT, Operand
from ..ops.conv.problem import BUFFERS, CONV_LAYOUTS, DIRECTIONS, ConvProblem, conv_layout
from ..ops.conv.transposed import ConvTransposeProblem
from ..ops.experts.problem import ExpertsProblem
from ..ops.gemm.problem import GEMM_LAYOUTS, SCALES, GemmProblem
from ..ops.grouped_gemm.problem import GroupedGemmProblem
from ..ops.problem import BIAS_F32, BIAS_NONE, BIAS_OUTPUT_TYPE, Fields, Problem
from ..ops.quantize.problem import QuantizeProblem
from .parse import MOST_CALLS, as_problem, parse_counted, parse_problem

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
    "ConvTransposeProblem",
    "ExpertsProblem",
    "Fields",
    "GemmProblem",
    "GroupedGemmProblem",
    "Operand",
    "Problem",
    "QuantizeProblem",
    "as_problem",
    "conv_layout",
    "parse_counted",
    "parse_problem",
]
