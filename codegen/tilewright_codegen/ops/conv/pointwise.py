"""A 1x1 convolution with stride 1 and no padding is a GEMM, and runs on any family's GEMM kernel."""

from dataclasses import replace

from ...contract import Design, Matrix, Request
from ...recipe import Rule, Solution, Value, where
from ..gemm.needs import meet_needs
from ..gemm.terms import GemmTerms
from .terms import ConvTerms, Extent, Tensor, merged

AS_GEMM = "filter1x1_stride1_pad0"

_CHANNELS_LAST_LAYOUTS = {"forward": "rcr", "backward_data": "rrr", "backward_weight": "crr"}
_CHANNELS_FIRST_LAYOUTS = {"forward": "rrr", "backward_data": "crr", "backward_weight": "rcr"}


def gemm_request(request: Request) -> Request:
    """The GEMM instance whose kernel a pointwise convolution runs."""
    layouts = _CHANNELS_FIRST_LAYOUTS if request.layout == "nchw" else _CHANNELS_LAST_LAYOUTS
    layout = layouts[request.direction]
    return replace(request, op="gemm", layout=layout, specialization="mnk_padding", direction="forward")


def pointwise_solution(request: Request, terms: ConvTerms, design: Design) -> Solution:
    """With channels first, each image is a product of its own; otherwise all pixels are rows of one."""
    channels_first, rules = request.layout == "nchw", []
    by_image = channels_first and terms.direction != "backward_weight"
    if by_image:
        sentence = "as a GEMM it takes one group or one image, not {g} groups of {n}"
        rules.append(Rule((terms.g == 1) | (terms.n == 1), sentence, g=terms.g, n=terms.n))

    def matrix(tensor: Tensor, rows: Extent, image_stride: Value) -> Matrix:
        batch_stride = where(terms.g == 1, image_stride, tensor.group.stride) if by_image else tensor.group.stride
        return tensor.as_matrix(rows, tensor.channel, batch_stride)

    def pixels_by_channels(tensor: Tensor) -> Matrix:
        pixels, steady = merged(tensor.spatial if by_image else (tensor.outer, *tensor.spatial))
        rules.append(Rule(steady, "{name}'s pixels are not evenly spaced, as a GEMM needs", name=tensor.name))
        return matrix(tensor, pixels, tensor.outer.stride)

    x, y, w = pixels_by_channels(terms.x), pixels_by_channels(terms.y), matrix(terms.w, terms.w.outer, 0)
    products = {
        "forward": (x, w.transposed(), y),
        "backward_data": (y, w, x),
        "backward_weight": (y.transposed(), x, w),
    }
    a, b, out = products[terms.direction]
    epilogue = replace(terms.epilogue, bias_stride_batch=where(terms.g == 1, 0, terms.epilogue.bias_stride_batch))
    matrices = map(pixels_by_channels, terms.operands)
    operands = (
        replace(operand, batch_stride=matrix.batch_stride, row_stride=matrix.row_stride)
        for operand, matrix in zip(epilogue.operands, matrices, strict=True)
    )
    epilogue = replace(epilogue, operands=tuple(operands))
    gemm = GemmTerms(a.rows, b.columns, a.columns, terms.g * terms.n if by_image else terms.g, a, b, out, epilogue)
    layout = gemm_request(request).layout
    solution = meet_needs(request, gemm.transposed() if by_image else gemm, layout, design.needs, design.solution)
    return replace(solution, rules=(*rules, *solution.rules))
