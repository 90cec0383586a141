"""The operations, a folder each: its problems, and how it reads a call."""

from . import conv, experts, gemm, grouped_gemm, quantize
from .buffers import Buffer
from .operation import Operation
from .problem import Problem

OPERATIONS: dict[str, Operation] = {
    each.OPERATION.name: each.OPERATION for each in (gemm, conv, grouped_gemm, experts, quantize)
}
#: Each kind of problem, by the first word of its line.
PROBLEMS: dict[str, type[Problem]] = {
    kind.keyword(): kind for each in OPERATIONS.values() for kind in (each.problem, *each.variants)
}

__all__ = ["OPERATIONS", "PROBLEMS", "Buffer", "Operation"]
