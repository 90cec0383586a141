"""The operations, a folder each: its problems, and how it reads a call."""

from . import conv, gemm
from .buffers import Buffer
from .operation import Operation

OPERATIONS = {each.name: each for each in (gemm.OPERATION, conv.OPERATION)}

__all__ = ["OPERATIONS", "Buffer", "Operation"]
