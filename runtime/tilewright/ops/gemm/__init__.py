"""The matrix product."""

from functools import partial

from ...checks import one_of
from ..operation import OPTIONAL_FIELDS, SCALE_FIELDS, Operation, OptionalField
from .call import planned_call
from .problem import GEMM_LAYOUTS, LATER_PART_FIELDS, GemmProblem

OPERATION = Operation(
    GemmProblem,
    title="GEMM",
    layouts=GEMM_LAYOUTS,
    layout_name=partial(one_of, "layout", choices=GEMM_LAYOUTS),
    directions=("forward",),
    optional_fields={
        **OPTIONAL_FIELDS,
        **SCALE_FIELDS,
        "parts": OptionalField(1, "a tuple for b", tuple(LATER_PART_FIELDS)),
    },
    planned_call=planned_call,
)
