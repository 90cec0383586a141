"""Matrix products over groups of rows, whose sizes stay on the device."""

from functools import partial

from ...checks import one_of
from ..gemm.problem import GEMM_LAYOUTS
from ..operation import OPTIONAL_FIELDS, SCALE_FIELDS, Operation
from .call import planned_call
from .problem import FORMS, GroupedGemmProblem

OPERATION = Operation(
    GroupedGemmProblem,
    title="grouped GEMM",
    layouts=GEMM_LAYOUTS,
    layout_name=partial(one_of, "layout", choices=GEMM_LAYOUTS),
    directions=FORMS,
    optional_fields=OPTIONAL_FIELDS | SCALE_FIELDS,
    planned_call=planned_call,
    activated_directions=FORMS,
)
