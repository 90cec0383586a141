"""The operations, a folder each: its problems, and how it reads a call."""

from . import conv, experts, gemm, grouped_gemm
from .buffers import Buffer
from .operation import Operation

OPERATIONS: dict[str, Operation] = {each.OPERATION.name: each.OPERATION for each in (gemm, conv, grouped_gemm, experts)}

__all__ = ["OPERATIONS", "Buffer", "Operation"]
