"""A convolution whose image, filter and feature map each have a layout of their own."""

from collections.abc import Mapping

from tilewright import ArgumentError, parse_problem

from .calls import Call, UnsupportedError


def layout_keys(sizes: Mapping[str, object], x: str, w: str, y: str, op: str = "conv") -> dict[str, object]:
    """The problem has x's layout, and gives the strides of a tensor that has another."""
    keys: dict[str, object] = {"layout": x}
    for key, layout in (("w_strides", w), ("y_strides", y)):
        if layout != x:
            try:
                keys[key] = getattr(parse_problem(Call.of(op, {**sizes, "layout": layout}).line), key)
            except ArgumentError as error:
                raise UnsupportedError(str(error)) from None
    return keys
