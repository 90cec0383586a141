"""A formula worked out by PyTorch, one step at a time."""

import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any

from .formula import Node

_OPERATORS: Mapping[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "negate": operator.neg,
}
_SIGNS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}


def evaluate(torch: Any, tree: Node, names: Mapping[str, Any], number: Callable[[float], Any]) -> Any:
    values = [evaluate(torch, argument, names, number) for argument in tree.arguments]
    match tree.operator:
        case "name":
            return names[tree.value]
        case "number":
            return number(tree.value)
        case "compare":
            links = (getattr(torch, _SIGNS[sign])(*values[at : at + 2]) for at, sign in enumerate(tree.value))
            return functools.reduce(operator.and_, links).float()
        case "where":
            return torch.where(values[0] != 0, *values[1:])
        case "clamp":
            return torch.minimum(torch.maximum(*values[:2]), values[2])
        case "gelu_tanh":
            return torch.nn.functional.gelu(*values, approximate="tanh")
        case "gelu" | "silu":
            return getattr(torch.nn.functional, tree.operator)(*values)
    return (_OPERATORS.get(tree.operator) or getattr(torch, tree.operator))(*values)
