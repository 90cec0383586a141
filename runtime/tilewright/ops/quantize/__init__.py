"""Rounds activations to fp8, with a scale for each 128 of a row."""

from functools import partial

from ...checks import one_of
from ..operation import OPTIONAL_FIELDS, Operation
from .call import planned_call
from .problem import QuantizeProblem

_LAYOUTS = ("r",)

OPERATION = Operation(
    QuantizeProblem,
    title="quantisation",
    layouts=_LAYOUTS,
    layout_name=partial(one_of, "layout", choices=_LAYOUTS),
    directions=("forward",),
    optional_fields=OPTIONAL_FIELDS,
    planned_call=planned_call,
)
