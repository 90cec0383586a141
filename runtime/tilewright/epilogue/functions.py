"""The functions that a formula may call, a record each."""

from typing import NamedTuple


class Function(NamedTuple):
    """Kernels define it as `NAME_of`. An activation can also be chosen at run time."""

    name: str
    parameters: tuple[str, ...] = ("x",)
    is_activation: bool = False


#: Kernels receive an activation as its place among these, so new ones go at the end.
FUNCTIONS = {
    each.name: each
    for each in (
        Function("relu", is_activation=True),
        Function("gelu", is_activation=True),
        Function("gelu_tanh", is_activation=True),
        Function("silu", is_activation=True),
        Function("sigmoid"),
        Function("tanh"),
        Function("exp"),
        Function("abs"),
        Function("minimum", ("x", "y")),
        Function("maximum", ("x", "y")),
        Function("clamp", ("x", "low", "high")),
        Function("where", ("c", "x", "y")),
    )
}

ACTIVATIONS = ("none", *(name for name, each in FUNCTIONS.items() if each.is_activation))
