"""Makes a convolution's tensors lie as a kernel needs: by rule, or by dense copies in the workspace."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from tilewright.dtypes import ITEMSIZE
from tilewright.problems import FULL_ALIGNMENT

from ...contract import WORKSPACE_ALIGNMENT, Matrix, Need, Request
from ...epilogue import OperandTerms
from ...recipe import (
    Condition,
    Launch,
    Pointer,
    Rule,
    Solution,
    Value,
    all_of,
    any_of,
    either,
    negation,
    round_up,
    where,
)
from ...support import copy_launch, with_copies
from ...support.limbs import LIMB_TYPE, LIMBS
from .terms import ConvTerms, Extent, Tensor, merged, result_of

# Indexes into `Tensor.extents`, from the outermost in a dense copy.
_CHANNELS_LAST, _CHANNELS_FIRST = (0, 1, 3, 4, 5, 2), (0, 1, 2, 3, 4, 5)


def meet_conv_needs(
    request: Request, terms: ConvTerms, needs: Mapping[str, Need], solve: Callable[[ConvTerms], Solution]
) -> Solution:
    """Calls `solve` on tensors that meet their needs. `Need.further` gets a `Tensor`.

    The contiguous axis is the channel, or for `nchw` the width. A copy pads it with zeros to a whole vector.
    """
    order = _CHANNELS_FIRST if request.layout == "nchw" else _CHANNELS_LAST
    rules: list[Rule] = []
    before: list[Launch] = []
    after: list[Launch] = []
    used: Value = 0
    for name in "xwy":
        given, need = getattr(terms, name), needs[name]
        if need.limbs:
            copy, launch = _in_limbs(request, given, need, order, terms.workspace.plus(used))
            terms, used = terms.with_tensor(name, copy), used + LIMBS * copy.limb_bytes
            before.append(launch)
            rules += need.further(copy) if need.further else ()
            continue
        given = given.transposed() if need.transposed else given
        outward = name == result_of(terms.direction)
        followers = (
            [at for at, kind in enumerate(request.form.kinds) if kind == "full"] if request.form and outward else []
        )
        demands = [*_demands(given, need, order), *(_lies_like(terms.operands[at], given, at) for at in followers)]
        if not request.repack or not demands:
            rules += demands
            continue
        misfit = negation(all_of(*(demand.holds for demand in demands)))
        least_size = min(ITEMSIZE[given.dtype], ITEMSIZE[request.dtype if followers else given.dtype])
        pitch = round_up(given.extents[order[-1]].size, max(need.vector, FULL_ALIGNMENT // least_size))
        copy, elements = _copy_of(given, order, pitch, terms.workspace.plus(used))
        used += where(misfit, round_up(elements * ITEMSIZE[given.dtype], WORKSPACE_ALIGNMENT), 0)
        matrix, planes = _as_matrices(given, [given.extents[axis] for axis in order])
        launch = copy_launch(request.target, matrix, planes, copy.pointer, pitch=pitch, outward=outward, when=misfit)
        (after if outward else before).append(launch)
        operands = list(terms.epilogue.operands)
        for at in followers:  # each gets a copy that lies as the output's does
            place = terms.workspace.plus(used)
            used += where(misfit, round_up(elements * ITEMSIZE["f32"], WORKSPACE_ALIGNMENT), 0)
            matrix, planes = _as_matrices(terms.operands[at], [terms.operands[at].extents[axis] for axis in order])
            for dtype, has_type in _types_by_size(request, operands[at]):
                source, when = replace(matrix, dtype=dtype), misfit & has_type
                before.append(copy_launch(request.target, source, planes, place, pitch=pitch, outward=False, when=when))
            operands[at] = either(misfit, replace(operands[at], pointer=place, align=FULL_ALIGNMENT), operands[at])
        terms = replace(terms, epilogue=replace(terms.epilogue, operands=tuple(operands)))
        placed = either(misfit, copy, given)
        rules += need.further(placed) if need.further else ()
        terms = terms.with_tensor(name, placed.transposed() if need.transposed else placed)
    inner = solve(replace(terms, workspace=terms.workspace.plus(used)))
    return with_copies(inner, rules, before, after, used)


def _in_limbs(
    request: Request, given: Tensor, need: Need, order: Sequence[int], place: Pointer
) -> tuple[Tensor, Launch]:
    pitch = round_up(given.extents[order[-1]].size, need.vector)
    copy, elements = _copy_of(replace(given, dtype=LIMB_TYPE), order, pitch, place)
    size = round_up(elements * ITEMSIZE[LIMB_TYPE], WORKSPACE_ALIGNMENT)
    matrix, planes = _as_matrices(given, [given.extents[axis] for axis in order])
    launch = copy_launch(request.target, matrix, planes, place, pitch=pitch, outward=False, when=True, limb_bytes=size)
    return replace(copy, limb_bytes=size), launch


def _lies_like(operand: Tensor, out: Tensor, index: int) -> Rule:
    """Kernels read a full operand at the output's own offsets."""
    same = all_of(*(own.stride == other.stride for own, other in zip(operand.extents, out.extents, strict=True)))
    return Rule(same, "operand {number} of the formula has other strides than out", number=index + 1)


def _types_by_size(request: Request, operand: OperandTerms) -> list[tuple[str, Condition]]:
    """For each size that an operand's elements may have, a type of that size and the condition that they do."""
    found: dict[int, tuple[str, Condition]] = {}
    for name, dtype in {"f32": "f32", "output": request.out_dtype, "input": request.dtype}.items():
        _, earlier = found.get(ITEMSIZE[dtype], (dtype, False))
        found[ITEMSIZE[dtype]] = dtype, any_of(earlier, operand.has_type(name))
    return list(found.values())


def _demands(tensor: Tensor, need: Need, order: Sequence[int]) -> list[Rule]:
    """The rules under which a kernel can use a tensor in place."""
    *others, line = (tensor.extents[axis] for axis in order)
    name, vector, rules = tensor.name, need.vector, []
    axis = "channels" if order == _CHANNELS_LAST else "columns"
    if need.contiguous:
        holds = any_of(line.stride == 1, line.size <= 1, tensor.elements == 0)
        sentence = f"{{name}}'s {axis} have stride {{stride}}; this layout needs them contiguous"
        rules.append(Rule(holds, sentence, name=name, stride=line.stride))
    if vector > 1:
        size = min(vector * ITEMSIZE[tensor.dtype], FULL_ALIGNMENT)
        sentence = "{name}'s address is aligned to {align} bytes; vectors of {vector} need {size}"
        rules.append(Rule(tensor.align >= size, sentence, name=name, align=tensor.align, vector=vector, size=size))
        if need.whole_vectors:
            sentence = f"{{name}} has {{length}} {axis} in a group, not a multiple of the vector width {{vector}}"
            rules.append(Rule(line.size % vector == 0, sentence, name=name, length=line.size, vector=vector))
        whole = all_of(*(extent.stride % vector == 0 for extent in others))
        sentence = "a stride of {name} is not a multiple of the vector width {vector}"
        rules.append(Rule(whole, sentence, name=name, vector=vector))
    return [*rules, *(need.further(tensor) if need.further else ())]


def _copy_of(tensor: Tensor, order: Sequence[int], pitch: Value, pointer: Pointer) -> tuple[Tensor, Value]:
    """A dense copy with lines of `pitch` elements, and how many elements it holds."""
    extents = list(tensor.extents)
    extents[order[-1]] = replace(extents[order[-1]], stride=1)
    elements = pitch
    for axis in reversed(order[:-1]):
        extents[axis] = replace(extents[axis], stride=elements)
        elements = elements * extents[axis].size
    group, outer, channel, *spatial = extents
    copy = Tensor(tensor.name, pointer, tensor.dtype, group, outer, channel, tuple(spatial), FULL_ALIGNMENT, True)
    return copy, elements


def _as_matrices(tensor: Tensor, extents: Sequence[Extent]) -> tuple[Matrix, list[tuple[Value, Value]]]:
    """Lines as the rows of matrices, with as many rows in each as the strides allow; and the axes that count them."""
    *outer, line = extents
    unit = Extent(1, 0)
    for first in (3, 2, 1):
        rows, steady = merged(extents[first:-1])
        outer = list(either(steady, (*extents[:first], *[unit] * (4 - first), rows), tuple(outer)))
    *planes, rows = outer
    sizes, strides = (rows.size, line.size), (rows.stride, line.stride)
    matrix = Matrix(tensor.name, tensor.pointer, tensor.dtype, *sizes, *strides, 0, tensor.align)
    return matrix, [(plane.size, plane.stride) for plane in planes]
