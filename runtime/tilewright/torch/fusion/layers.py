"""Proposes fusions of dense and quantised layers: an epilogue, a gate, or several products that share their input."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, islice

import torch
from torch import fx

from ...epilogue import GATINGS
from ...operand import FULL_ALIGNMENT
from ...weights.storage import ORDER
from ..fused import CHANNELS_LAST, FusedCall, type_name
from ..tensors import Declined
from .candidates import Candidate, call_step
from .formulas import Array, Epilogue, Speller, Spelling
from .graphs import (
    Shape,
    Source,
    Step,
    Survey,
    aten,
    byte_count,
    converted,
    depends_on_strides,
    fake,
    is_given,
    is_pointwise,
    is_same,
    is_view,
    lies_alike,
    readers,
)
from .pointwise import ACC, GATE, UP, Operand, Region
from .products import Product
from .trees import apply, number, replaced

#: Each end that is tried may cost a library the drafting of a formula's instances.
_MOST_ENDS = 4
_REDUCTIONS = (aten.sum, aten.mean, aten.amax, aten.amin, aten.var_mean, aten.var, aten.max, aten.min, aten.argmax)


class Proposer:
    """With `rounds_as_eager`, it may store sums in 16 bits that Inductor would keep in f32."""

    def __init__(self, survey: Survey, speller: Speller, library: int, *, rounds_as_eager: bool) -> None:
        self.survey, self.speller, self.library, self._rounds_as_eager = survey, speller, library, rounds_as_eager

    def ends(self, products: Sequence[Product]) -> tuple[Region, Iterator[fx.Node]]:
        """What follows one product, or both a gate's and an up's, and where its epilogue may end."""
        first = products[0]
        seeds = dict(zip((each.node for each in products), (GATE, UP) if len(products) > 1 else (ACC,), strict=True))
        region = Region(self.survey, seeds, is_image=bool(first.window))
        if first.addend:
            addend = apply("*", region.tree_of(first.addend[0], fake(first.node).shape), number(first.addend[1]))
            region.values[first.node] = region.values[first.node]._replace(tree=apply("+", ACC, addend))
        if not (torch._inductor.config.emulate_precision_casts and fake(first.node).dtype != torch.float32):
            region.grow()
        return region, islice(region.ends(), _MOST_ENDS)

    def with_epilogue(self, products: Sequence[Product], region: Region, end: fx.Node) -> Candidate:
        tree, _, gating = region.values[end]
        if len(products) > 1:
            gating = GATINGS[0]
            if tree.operator == "*" and GATE in tree.arguments:  # the shipped kernels apply the activation to the first
                products, tree = products[::-1], replaced(tree, {GATE: UP, UP: GATE})
        first, out = products[0], fake(end)
        operands = {key: region.operands[key] for key in tree.names() if key in region.operands}
        if not self._rounds_as_eager and _stays_unrounded(end, operands.values()):
            raise Declined("Inductor keeps this residual sum in f32, and an epilogue would round it")
        shape = list(fake(first.node).shape)
        shape[-1] //= 2 if gating and len(products) == 1 else 1
        frame = next((each.frame for each in operands.values() if each.kind == "partial"), shape)
        if not is_same(frame[-2 if first.is_batched else -1 :], shape[-2 if first.is_batched else -1 :]):
            raise Declined("an operand is broadcast along part of an axis")
        arrays = {key: self._array(each, frame, bool(first.window)) for key, each in operands.items()}
        epilogue = Epilogue(tree, arrays, first.alpha, self._bias(products))
        epilogue = epilogue if gating else epilogue.folded(takes_alpha=not first.window)
        spelling = self.speller.spell(epilogue, gating)
        call, tensors = self._call(products, frame, epilogue.bias, spelling, end)
        step = call_step(call, tensors)
        result = self.survey.reshaped(step, out.shape)
        if end in self.survey.pinned and not lies_alike(fake(result), out):
            raise Declined("later work depends on the strides of its result")

        launches, moved = 0, 0
        # On a GPU, PyTorch adds a convolution's bias in a kernel of its own.
        if end is not first.node or (first.window and first.bias is not None and not out.is_cpu and not first.is_ours):
            launches, moved = _pointwise_work(products, [each.node for each in operands.values()], end)
        launches -= any(map(_is_extra_kernel, tensors[1 + sum(len(each.matrix) for each in products) :]))
        kind = "gate" if gating else "epilogue" if end is not first.node or launches or moved else "product"
        return self._candidate(kind, products, call, step, {end: result}, launches, moved)

    def joined(self, products: Sequence[Product]) -> Candidate:
        """One product, whose result is cut into those of the layers."""
        first, bias = products[0], self._bias(products)
        widths = [fake(each.node).shape[-1] for each in products]
        if not all(isinstance(n, int) and n * fake(first.node).itemsize % FULL_ALIGNMENT == 0 for n in widths):
            raise Declined("joined with the products that share its input, its rows would be misaligned")
        given = [each for product in products for each in (*product.matrix, product.bias) if each is not None]
        if not all(is_given(each.arguments[0] if isinstance(each, Step) else each) for each in given):
            raise Declined("the products that share its input have weights that are computed")
        spelling = self.speller.spell(Epilogue(ACC, {}, first.alpha), None)
        call, tensors = self._call(products, fake(first.node).shape, bias, spelling, first.node)
        step, results = call_step(call, tensors), {}
        launches, moved = -(bias is not None), 0
        for product, n, stop in zip(products, widths, accumulate(widths), strict=True):
            part, later = Step(aten.slice.Tensor, step, -1, stop - n, stop), list(readers(product.node))
            if any(map(depends_on_strides, later)):
                raise Declined("later work depends on the strides of its result")
            if any(getattr(each.target, "namespace", None) not in ("aten", "prims") for each in later):
                # The caller, and other programs' operators, get a tensor of their own.
                part = Step(aten.clone.default, part, memory_format=torch.contiguous_format)
                launches, moved = launches - 1, moved - 2 * byte_count(part)
            results[product.node] = part
        return self._candidate("join", products, call, step, results, launches, moved)

    def _candidate(
        self,
        kind: str,
        products: Sequence[Product],
        call: FusedCall,
        step: Step,
        results: dict[fx.Node, Step],
        launches: int,
        moved: int,
    ) -> Candidate:
        alone = [
            self._call([each], fake(each.node).shape, self._bias([each]), Spelling(), each.node) for each in products
        ]
        return Candidate(kind, tuple(each.node for each in products), call, step, results, alone, launches, moved)

    def _call(
        self, products: Sequence[Product], frame: Shape, bias: Source | None, spelling: Spelling, end: fx.Node
    ) -> tuple[FusedCall, list[Source]]:
        first, out, reshaped = products[0], fake(end), self.survey.reshaped
        tensors = [first.x if first.window else reshaped(first.x, (*frame[:-1], fake(first.x).shape[-1]))]
        for product in products:
            matrix = product.matrix
            if product.is_batched:
                matrix = (reshaped(matrix[0], (*frame[:-2], *fake(matrix[0]).shape[-2:])),)
            elif product.packing and product is not first:  # joined weights have one order of rows
                matrix = tuple(
                    each for each, (ending, _) in zip(matrix, product.packing.arrays, strict=True) if ending != ORDER
                )
            tensors += matrix
        if bias is not None:
            tensors.append(reshaped(bias, [fake(bias).numel()]))
        # Images go channels last, as Inductor has them too.
        order = CHANNELS_LAST.get(out.dim()) if first.window else None
        call = FusedCall(
            first.method,
            self.library,
            matrices=tuple(each.packing for each in products),
            biases=("bias",) * (bias is not None),
            operands=tuple(spelling.arrays),
            numbers=spelling.numbers,
            options=(*first.window, *spelling.options),
            out_dtype=type_name(out),
            channels_last=bool(order and (end not in self.survey.pinned or out.is_contiguous(memory_format=order))),
        )
        return call, [*tensors, *(each.source for each in spelling.arrays.values())]

    def _array(self, operand: Operand, frame: Shape, is_image: bool) -> Array:
        node, kind, own_frame = operand
        if kind in ("column", "row") and not is_image and not is_same(own_frame[-1:], frame[-1:]):
            raise Declined("an operand is broadcast along part of an axis")
        if kind == "partial":
            if not is_same(own_frame, frame):
                raise Declined("its operands are broadcast along different axes")
            return Array(node, "full")
        column = (frame[1], *[1] * (len(frame) - 2)) if is_image else frame[-1:]
        shapes = {"scalar": (), "column": column, "row": (*frame[:-1], 1), "full": frame}
        return Array(self.survey.reshaped(node, shapes[kind]), kind)

    def _bias(self, products: Sequence[Product]) -> Source | None:
        """That of all the products' columns."""
        given = [fake(each.bias) for each in products if each.bias is not None]
        if len(products) == 1 or not given:
            return products[0].bias
        dtype = given[0].dtype if len({each.dtype for each in given}) == 1 else torch.float32
        parts = []
        for product in products:
            n = fake(product.node).shape[-1]
            if not isinstance(n, int):
                raise Declined("the width of its bias is dynamic")
            bias = product.bias or Step(aten.full.default, [n], 0, dtype=dtype, device=given[0].device)
            parts.append(converted(self.survey.reshaped(bias, [n]), dtype))
        return Step(aten.cat.default, parts)


def _pointwise_work(products: Sequence[Product], operands: Sequence[fx.Node], end: fx.Node) -> tuple[int, int]:
    """The kernels and the bytes that Inductor needs for the work between the products and this node."""
    read = sum(byte_count(each) for each in (*(product.node for product in products), *operands))
    later = list(readers(end))
    if not any(map(_is_inductors, later)):
        return 1, read + byte_count(end)
    # It is then the start of a kernel that stays, and that would read our result in its place.
    return 0, read - (byte_count(end) if len(later) == 1 else 0)


def _is_inductors(node: fx.Node) -> bool:
    """Whether Inductor writes its kernel, and can so work out its inputs on the way."""
    return is_pointwise(node) or getattr(node.target, "overloadpacket", None) in _REDUCTIONS


def _stays_unrounded(end: fx.Node, operands: Iterable[Operand]) -> bool:
    """A residual can be far larger than the product, so rounding their sum loses far more than rounding the product."""
    has_residual = any(each.kind in ("full", "partial") for each in operands)
    return has_residual and fake(end).dtype != torch.float32 and all(map(_is_inductors, readers(end)))


def _is_extra_kernel(source: Source) -> bool:
    """Whether Inductor must store an operand that it would otherwise work out where it is used."""
    if isinstance(source, Step):
        return _is_extra_kernel(source.arguments[0]) if is_view(source) else True
    if is_view(source):
        return len(source.users) == 1 and _is_extra_kernel(source.args[0])
    return is_pointwise(source) and len(source.users) == 1
