"""Quantised weights: the formats of checkpoints, and the one repacked form that kernels read."""

from .codes import CODES, WIDENED_TYPES, Code, code_name
from .storage import PANEL, Storage
from .weight import Weight, import_weight

__all__ = ["CODES", "PANEL", "WIDENED_TYPES", "Code", "Storage", "Weight", "code_name", "import_weight"]
