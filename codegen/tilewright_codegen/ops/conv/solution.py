"""A convolution instance's solution: the rules of its specialization, round the family's own launches."""

from dataclasses import replace

from ...contract import Design, Request
from ...epilogue import operand_rule
from ...recipe import Rule, Solution, Value, all_of, field
from .needs import meet_conv_needs
from .pointwise import AS_GEMM, pointwise_solution
from .terms import ConvTerms, conv_terms

#: The tile key of the families whose usual kernels of backward-data have no epilogue.
BIAS_KEY = {
    "type": "boolean",
    "description": "In backward_data, also apply the bias and activation of a transposed convolution.",
}
#: Not fitted. With it, such an instance yields to its twin that has no epilogue.
BIAS_US = 0.05


def adds_bias(request: Request) -> bool:
    return request.tile.get("bias", False) and request.direction == "backward_data" and not request.form


def conv_solution(request: Request, design: Design) -> Solution:
    terms = conv_terms(request)
    if request.specialization == AS_GEMM:
        solution = pointwise_solution(request, terms, design)
    else:
        solution = meet_conv_needs(request, terms, design.needs, design.solution)
    rules = *_specialization_rules(request.specialization, terms), *_operand_rules(request, terms), *solution.rules
    return replace(solution, rules=rules)


def axes_rule(what: str, values: tuple[Value, ...], wanted: tuple[int, ...]) -> Rule:
    """That `what`, such as the stride, has these values along d, h and w."""
    holds = all_of(*(value == each for value, each in zip(values, wanted, strict=True)))
    sentence = f"the {what} is {{d}}x{{h}}x{{w}}; it takes only {'x'.join(map(str, wanted))}"
    return Rule(holds, sentence, **dict(zip("dhw", values, strict=True)))


def bare_sums_rule() -> Rule:
    """For a kernel of backward-data that has no epilogue."""
    return Rule(field("transposed_epilogue") == 0, "it applies no bias or activation; a tile with `bias: true` does")


def _specialization_rules(specialization: str, terms: ConvTerms) -> list[Rule]:
    if not specialization.startswith("filter1x1"):
        return []
    rules = [
        axes_rule("filter", terms.filter, (1, 1, 1)),
        axes_rule("padding", terms.pad, (0, 0, 0)),
        axes_rule("padding at the end", terms.pad_end, (0, 0, 0)),
    ]
    return [*rules, axes_rule("stride", terms.stride, (1, 1, 1))] if specialization == AS_GEMM else rules


def _operand_rules(request: Request, terms: ConvTerms) -> list[Rule]:
    rules = []
    for index, kind in enumerate(request.form.kinds if request.form else ()):
        operand = terms.operands[index]
        pixels = (operand.outer, *operand.spatial)
        constant = {"scalar": operand.extents, "column": pixels, "full": ()}[kind]
        rules.append(
            operand_rule(index, kind, terms.epilogue.operands[index], *(each.stride == 0 for each in constant))
        )
    return rules
