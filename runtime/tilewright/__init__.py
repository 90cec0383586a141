"""Loads libraries of GEMM and convolution kernels, picks an instance for each problem and launches it."""

from ._aliases import MOVED, keep_importable
from .errors import ArgumentError, ArgumentTypeError, DeviceError, Error, LibraryError, TilewrightWarning, UnservedError
from .launch.plans import Plan
from .library import Library, load
from .manifest import Instance
from .problems import (
    ConvProblem,
    ConvTransposeProblem,
    ExpertsProblem,
    GemmProblem,
    GroupedGemmProblem,
    Problem,
    QuantizeProblem,
    parse_problem,
)
from .select.selector import Choice
from .weights import Weight

keep_importable(__name__, MOVED)

__version__ = "0.1.0"

__all__ = [
    "ArgumentError",
    "ArgumentTypeError",
    "Choice",
    "ConvProblem",
    "ConvTransposeProblem",
    "DeviceError",
    "Error",
    "ExpertsProblem",
    "GemmProblem",
    "GroupedGemmProblem",
    "Instance",
    "Library",
    "LibraryError",
    "Plan",
    "Problem",
    "QuantizeProblem",
    "TilewrightWarning",
    "UnservedError",
    "Weight",
    "load",
    "parse_problem",
]
