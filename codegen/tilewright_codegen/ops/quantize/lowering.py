"""The record of the quantisation of activations."""

from tilewright import QuantizeProblem

from ...contract import Design, Family, Impossible, Request
from ..lowering import Lowering
from .cases import quantize_book
from .peers import PEERS
from .reference import DEFINITION
from .terms import quantize_terms


def _derive(request: Request, family: Family) -> Design:
    if not getattr(family, "quantizes", False):
        raise Impossible("the family lacks the operation", f"{request.family} does not quantize; block_cast does")
    if request.form:
        raise Impossible("the operation has no epilogue", "quantize takes no epilogue")
    return family.derive(request)


LOWERING = Lowering(
    specializations=("mnk_padding",),
    derive=_derive,
    tile=lambda _, design: dict(design.tile),
    solution=lambda request, design: design.solution(quantize_terms(request)),
    large_problem=lambda request: QuantizeProblem(m=8192, k=8192, dtype=request.dtype, out_dtype=request.out_dtype),
    awkward_problems=lambda like: [
        QuantizeProblem(m=1023, k=1027, dtype=like.dtype, out_dtype=like.out_dtype, align=1)
    ],
    definition=DEFINITION,
    cases=quantize_book,
    deepened=lambda problem, times: problem.replace(k=times * problem.k),
    peers=PEERS,
)
