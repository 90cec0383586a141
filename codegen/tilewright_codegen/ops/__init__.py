"""The operations, a folder each. A lowering presents its operation to the kernel families."""

from importlib import import_module

from .lowering import Lowering

__all__ = ["Lowering", "lowering_of"]


def lowering_of(op: str) -> Lowering:
    lowering: Lowering = import_module(f"{__name__}.{op}.lowering").LOWERING
    return lowering
