"""A mixture of experts: each token goes through the two products of the experts that it chose."""

from functools import partial

from ...checks import one_of
from ..operation import OPTIONAL_FIELDS, Operation
from .call import planned_call
from .problem import EXPERT_LAYOUTS, SWIGLU, ExpertsProblem

OPERATION = Operation(
    ExpertsProblem,
    title="mixture of experts",
    layouts=EXPERT_LAYOUTS,
    layout_name=partial(one_of, "layout", choices=EXPERT_LAYOUTS),
    directions=("forward",),
    optional_fields=OPTIONAL_FIELDS,
    planned_call=planned_call,
    activated_directions=(),
    usual_formula=SWIGLU,
)
