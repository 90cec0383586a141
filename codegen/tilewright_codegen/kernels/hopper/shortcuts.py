"""The cases of an epilogue that get straight-line code of their own.

The general loop over chunks jumps past all that a call does not use. An epilogue runs too seldom for its code to stay
in the instruction cache, so each of those jumps waits for L2.
"""

from typing import NamedTuple

from tilewright.epilogue import Node
from tilewright.problems import ACTIVATIONS

from ...epilogue import Epilogue

_SHORT_FORMULA = 8  # nodes


class Shortcut(NamedTuple):
    """`plain` says that acc is the sum itself. Each run-time activation is one of the few that `activations` lists."""

    plain: bool
    activations: dict[str, tuple[int, ...]]


def shortcuts(epilogue: Epilogue) -> list[Shortcut]:
    if not epilogue.form:
        return [Shortcut(True, {})]
    none, relu, silu = map(ACTIVATIONS.index, ("none", "relu", "silu"))
    if epilogue.form.shared_name == "residual":
        return [
            Shortcut(True, {"activation": (none,), "outer_activation": (none,)}),
            Shortcut(False, {"activation": (none,), "outer_activation": (none, relu)}),
        ]
    if epilogue.form.shared_name == "gated":
        return [Shortcut(True, {"activation": (silu,)})]
    is_short = not epilogue.activations and len(epilogue.operands) <= 1 and _size(epilogue.form.tree) <= _SHORT_FORMULA
    return [Shortcut(True, {})] if is_short else []


def _size(node: Node) -> int:
    return 1 + sum(map(_size, node.arguments))
