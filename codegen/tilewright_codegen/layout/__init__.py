"""Layout algebra: one index function prints C when called on symbols, and is proved when called on NumPy ranges."""

from .algebra import Layout, coalesce, complement, compose, inverse, merge, pad, partition, tile, unmerge
from .index import Index, LayoutError, Position, symbol
from .proofs import bank_conflicts, prove_aligned, prove_covers, tabulate, vector_width
from .swizzle import Swizzle

__all__ = [
    "Index",
    "Layout",
    "LayoutError",
    "Position",
    "Swizzle",
    "bank_conflicts",
    "coalesce",
    "complement",
    "compose",
    "inverse",
    "merge",
    "pad",
    "partition",
    "prove_aligned",
    "prove_covers",
    "symbol",
    "tabulate",
    "tile",
    "unmerge",
    "vector_width",
]
