"""A convolution's view, with what this family decides about it: vector widths and the kind of load."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from tilewright.caching import cached_property
from tilewright.dtypes import ITEMSIZE

from ...contract import Need, Request
from ...ops.conv.terms import ConvTerms, Tensor, result_of
from ...ops.conv.view import ConvView
from ...recipe import Argument, Rule, all_of, minimum, round_up
from ...source import Fragment
from .operand import Access
from .pixel_vectors import has_pixel_vectors, pixel_vector_rules
from .product import EPILOGUE_ARGUMENTS, BlockProduct
from .tiling import Tiling, is_pipelined, out_vector
from .walk import ConvWalk

_IMAGE_ARGUMENTS = re.compile(r"image_size_.|image_stride_(outer|channel|.)")
_AXIS_ARGUMENTS = re.compile(r"(?!phases)\w+_([dhw]|stride_outer|stride_channel)(_multiplier|_shift)?")


@dataclass(frozen=True)
class ImplicitView:
    request: Request
    vector: int
    wide: bool

    any_out = is_padded = sizes_vary = can_split = True
    is_strided = out_is_always_matrix = False
    gate = None
    interleaves_b = has_parts = has_strips = gathers = prefetches_out = False
    epilogue_batch = "group"

    @cached_property
    def conv(self) -> ConvView:
        loads_elements = self.request.layout == "nchw" or self.request.specialization == "odd_c"
        view = ConvView.of(self.request, 1 if loads_elements else self.vector, self.wide)
        return replace(view, pointwise=False, run=self.request.tile["k"]) if is_pipelined(self.request.tile) else view

    @property
    def walk(self) -> ConvWalk | None:
        return ConvWalk(self.conv) if is_pipelined(self.request.tile) else None

    @property
    def name(self) -> str:
        return f"conv_{self.conv.name}"

    @property
    def definition(self) -> object:
        return self.conv.definition

    @property
    def construct(self) -> object:
        return Fragment("block_mma/walked_view.j2", {"view": self.conv}) if self.walk else self.conv.construct

    @property
    def addressing(self) -> str:
        return "tensor" if self.request.target.kind == "hip" and not self.wide else "pointer"

    @property
    def out_vector(self) -> int:
        return 1 if self.conv.channels_first else out_vector(self.request.out_dtype, self.vector)

    def access(self, operand: str) -> Access:
        has_coordinates = self.conv.roles[operand] == "image" and not self.conv.pointwise
        if self.walk:
            return Access(self.conv.along(operand) == "k", self.conv.vector, 1 + has_coordinates)
        registers = (4 if has_coordinates else 1) * (2 if self.wide else 1)
        vector = self.vector if has_pixel_vectors(self.request) else self.conv.vector
        return Access(self.conv.along(operand) == "k", vector, registers, decodes_depth=True)

    def can_leave_scalars(self, argument: Argument) -> bool:
        if self.walk:  # its loop brings back what it needs
            return any(pattern.fullmatch(argument.name) for pattern in (EPILOGUE_ARGUMENTS, _AXIS_ARGUMENTS))
        if self.wide:
            return argument.type == "i64"
        return self.conv.phased and bool(_IMAGE_ARGUMENTS.fullmatch(argument.name))

    def needs(self, tiling: Tiling) -> Mapping[str, Need]:
        return self.conv.needs

    def product(self, terms: ConvTerms, tiling: Tiling) -> BlockProduct:
        gemm, width = self.conv.implicit_gemm(terms), tiling.shuffle.vector
        tensors = {"x": terms.x, "w": terms.w, "y": terms.y}
        out = tensors.pop(result_of(terms.direction))
        lines_are_aligned = out.is_aligned(width, out.group, out.outer, *out.spatial)
        aligned = all_of(out.channel.stride == 1, out.channel.size % width == 0, lines_are_aligned)
        rules = (*gemm.rules, *(map(_within_reach, tensors.values()) if self.addressing == "tensor" else ()))
        if has_pixel_vectors(self.request):
            rules += tuple(pixel_vector_rules(terms, self.vector))
        arguments = gemm.arguments
        if self.walk:
            summed_size = terms.n if self.conv.sums_pixels else self.conv.tensors(terms)["image"].channel.size
            arguments += (Argument("summed_size", "i32", summed_size),)
            rules += tuple(self.walk.rules(terms))
        # The phases of backward-data share the taps between them.
        all_taps = round_up(terms.k, max(self.conv.vector, self.conv.run)) * math.prod(terms.filter) * terms.g
        return BlockProduct(
            gemm.m,
            gemm.n,
            gemm.k,
            gemm.batch,
            arguments,
            gemm.epilogue,
            terms.workspace,
            gemm.input_bytes,
            gemm.out,
            out_is_aligned=aligned,
            out_is_matrix=gemm.out_is_matrix,
            rules=rules,
            mean_depth=minimum(all_taps / (gemm.k * gemm.batch), 1) if self.conv.phased else 1,
        )


def _within_reach(tensor: Tensor) -> Rule:
    """That every element of a group lies under 2 GiB past its first."""
    extents = tensor.extents[1:]
    reach = (1 + sum((extent.size - 1) * extent.stride for extent in extents)) * ITEMSIZE[tensor.dtype]
    holds = all_of(reach < 2**31 - 16, *(extent.stride >= 0 for extent in extents))
    return Rule(holds, "{name} has a negative stride or spans 2 GiB, too much for 32-bit offsets", name=tensor.name)
