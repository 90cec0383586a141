"""Convolution, in its three directions, and transposed convolution."""

from ..operation import OPTIONAL_FIELDS, Operation, OptionalField
from .call import planned_call
from .problem import CONV_LAYOUTS, DIRECTIONS, ConvProblem, conv_layout
from .transposed import ConvTransposeProblem

OPERATION = Operation(
    ConvProblem,
    title="convolution",
    layouts=CONV_LAYOUTS,
    layout_name=conv_layout,
    directions=DIRECTIONS,
    optional_fields=OPTIONAL_FIELDS
    | {"transposed_epilogue": OptionalField(0, "a bias or an activation in a transposed convolution")},
    planned_call=planned_call,
    variants=(ConvTransposeProblem,),
)
