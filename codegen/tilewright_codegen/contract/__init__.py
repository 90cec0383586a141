"""The contract between specs, operations and kernel families."""

from .family import WIDEN_KEY, Design, Family, integer_key
from .matrix import WORKSPACE_ALIGNMENT, Matrix, Need
from .request import Impossible, Request, TileValue

__all__ = [
    "WIDEN_KEY",
    "WORKSPACE_ALIGNMENT",
    "Design",
    "Family",
    "Impossible",
    "Matrix",
    "Need",
    "Request",
    "TileValue",
    "integer_key",
]
