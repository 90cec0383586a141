"""Convolution, in its three directions."""

from ..operation import OPTIONAL_FIELDS, Operation
from .call import planned_call
from .problem import CONV_LAYOUTS, DIRECTIONS, ConvProblem, conv_layout

OPERATION = Operation(
    ConvProblem,
    title="convolution",
    layouts=CONV_LAYOUTS,
    layout_name=conv_layout,
    directions=DIRECTIONS,
    optional_fields=OPTIONAL_FIELDS,
    planned_call=planned_call,
)
