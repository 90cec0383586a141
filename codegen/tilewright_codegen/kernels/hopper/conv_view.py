"""Channels-last convolutions as the operands of the kernel, read through TMA's im2col mode.

An im2col map walks over the window positions of an image, and each load adds one filter tap's offset to all of them.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tilewright.dtypes import ITEMSIZE

from ...contract import Impossible, Matrix, Need, Request
from ...epilogue import LIKE_OUT, Epilogue, EpilogueTerms
from ...ops.conv.solution import adds_bias, bare_sums_rule
from ...ops.conv.terms import SPATIAL, ConvTerms, Extent, Tensor, merged, result_of
from ...recipe import Argument, Rule, TensorMap, Value, all_of, any_of, ceil_div, maximum, round_up, where
from ...targets import Target
from .folding import fold_width
from .panels import Operand, Panels
from .product import TMA_ALIGNMENT, Source, TiledProduct, input_need, map_inputs, matrix_source, strides_rule
from .scheduler import reciprocal
from .tile import Tile

# What a five-axis im2col map can hold.
_CORNERS = range(-16, 16)
_LARGEST_OFFSET = 31
_LARGEST_STRIDE = 8
_K_MAJOR = {"forward": (True, True), "backward_data": (True, False), "backward_weight": (False, False)}


def conv_view(request: Request) -> "Im2colView":
    if request.layout == "nchw":
        message = "TMA's im2col mode needs channels last. Layout nhwc with `repack: true` takes nchw"
        raise Impossible("the family lacks the layout", message)
    if request.direction != "forward" and ITEMSIZE[request.dtype] != 2 and not request.tile.get("limbs"):
        raise Impossible("the type must be contiguous in k", f"wgmma takes {request.arithmetic} only forward")
    folds = request.specialization == "odd_c"
    copied = {request.dtype, request.out_dtype} if request.direction == "backward_weight" else {request.dtype}
    if folds and (request.direction == "backward_data" or any(ITEMSIZE[dtype] != 2 for dtype in copied)):
        message = "hopper has odd_c only forward and backward_weight, where x and w have 16-bit types"
        raise Impossible("the family lacks the specialization", message)
    kind = request.target, request.direction, request.dtype, request.out_dtype
    return Im2colView(*kind, folds, request.repack, bool(request.form), adds_bias(request))


@dataclass(frozen=True, eq=False)
class _Walk:
    """Along one axis: `count` window positions, `stride` apart from `first`, and taps up to `reach` beyond each."""

    count: Value
    first: Value
    stride: Value
    reach: Value

    def upper_corner(self, size: Value) -> Value:
        """The last position, counted from the last pixel."""
        return self.first + (self.count - 1) * self.stride - (size - 1)


@dataclass(frozen=True)
class Im2colView:
    target: Target
    direction: str
    dtype: str
    out_dtype: str
    folds: bool
    repacks: bool
    has_formula: bool
    adds_bias: bool  # to backward-data, whose usual kernels have no epilogue
    template = "hopper/conv.j2"

    @property
    def name(self) -> str:
        return f"conv_{self.direction}{'_bias' * self.adds_bias}"

    @property
    def k_major(self) -> tuple[bool, bool]:
        return _K_MAJOR[self.direction]

    @property
    def has_epilogue(self) -> bool:
        return self.direction == "forward" or self.has_formula or self.adds_bias

    @property
    def can_slice(self) -> bool:
        return self.direction == "backward_weight"

    @property
    def is_cramped(self) -> bool:
        """Finding the pixels of a phase takes registers."""
        return self.direction == "backward_data"

    def epilogue(self, asked: Epilogue) -> Epilogue:
        """`out` is a matrix of pixels here, so an operand that lies like it is an ordinary full one."""
        kinds = tuple("full" if each.kind == LIKE_OUT else each.kind for each in asked.operands)
        return replace(asked, form=asked.form and replace(asked.form, kinds=kinds))

    def adapted(self, tile: Tile) -> Tile:
        return tile

    def needs(self, tile: Tile) -> Mapping[str, Need]:
        def need(name: str) -> Need:
            written = name == result_of(self.direction)
            if self.folds and name != "y":
                return Need(contiguous=False)
            walked = name == ("y" if self.direction == "backward_data" else "x")
            vector = TMA_ALIGNMENT // ITEMSIZE[self.out_dtype]
            if name == "w" and written:
                width = tile.b.panels.width  # A copy of dw pads its channels to whole panels.
                return Need(width if self.repacks else vector, further=partial(_filters_as_rows, width=width))
            spacing = _even_taps if name == "w" else _even_pixels
            if written:
                return Need(vector, further=spacing)
            is_a = name == ("x" if self.direction == "forward" else "y")
            return input_need(tile.a if is_a else tile.b, _reachable if walked else spacing)

        return {name: need(name) for name in "xwy"}

    def product(self, terms: ConvTerms, tile: Tile) -> TiledProduct:
        rules = [
            Rule(terms.g == 1, "it takes one group, not {groups}", groups=terms.g),
            Rule(terms.x.elements * terms.w.elements > 0, "TMA cannot describe an empty tensor"),
        ]
        if self.direction == "backward_data" and not self.has_epilogue:
            rules.append(bare_sums_rule())
        if not self.folds:
            product = _PRODUCTS[self.direction](terms, tile)
            return replace(product, rules=(*rules, *product.rules))
        folded = fold_width(terms, self.target, tile.b.panels.width)
        product = _PRODUCTS[self.direction](folded.terms, tile)
        rules += [*folded.rules, *product.rules]
        return replace(
            product, rules=rules, before=folded.before, after=folded.after, workspace_bytes=folded.workspace_bytes
        )


def _forward(terms: ConvTerms, tile: Tile) -> TiledProduct:
    """Rows are output pixels, and k runs over the taps and, within each, the channels."""
    walks, out = _windows(terms), _pixel_rows(terms.y)
    steps = math.prod(terms.filter) * ceil_div(terms.c, tile.k)
    a, b = _walked(terms.x, walks, tile.a), _weights(terms.w, tile.b.panels)
    arguments = [Argument("channels", "i32", terms.c), *_axis_arguments(terms, walks, "filter", "stride", "dilation")]
    rules = _walk_rules(terms.x, walks)
    return TiledProduct(out.rows, terms.k, steps, 1, a, b, out, True, _epilogue(terms, out, tile), arguments, rules)


def _backward_data(terms: ConvTerms, tile: Tile) -> TiledProduct:
    """Each phase of the stride is a batch: its pixels of dx meet their own share of the taps, one pixel of dy apart."""
    walks, rules = [], []
    for image, size, stride, dilation, pad in zip(
        terms.image, terms.filter, terms.stride, terms.dilation, terms.pad, strict=True
    ):
        first = (pad - (size - 1) * dilation) // stride
        walks.append(_Walk(ceil_div(image, stride), first, 1, ceil_div(pad, stride) - first))
        sentence = "it takes a stride or a dilation along an axis, not both {stride} and {dilation}"
        rules.append(Rule((stride == 1) | (dilation == 1), sentence, stride=stride, dilation=dilation))
    phases, out = math.prod(terms.stride), _pixel_rows(terms.x)
    m = terms.n * math.prod(walk.count for walk in walks)
    steps = ceil_div(math.prod(terms.filter) * ceil_div(terms.k, tile.k), phases)
    a, b = _walked(terms.y, walks, tile.a), _weights(terms.w, tile.b.panels)
    arguments = [
        Argument("channels", "i32", terms.k),
        *_axis_arguments(terms, walks, "filter", "stride", "dilation", "pad", "image"),
    ]
    rules += _walk_rules(terms.y, walks)
    return TiledProduct(
        m, terms.c, steps, phases, a, b, out, phases == 1, _epilogue(terms, out, tile), arguments, rules, phases == 1
    )


def _backward_weight(terms: ConvTerms, tile: Tile) -> TiledProduct:
    """Rows are filters, columns are the taps with their channels, and k runs over the output pixels."""
    walks, dy, dw = _windows(terms), _pixel_rows(terms.y), terms.w
    channels = round_up(terms.c, tile.b.panels.width)
    n = math.prod(terms.filter) * channels
    out = Matrix(dw.name, dw.pointer, dw.dtype, terms.k, n, dw.outer.stride, 1, 0, dw.align)
    a, b = matrix_source(dy, 1, tile.a.panels), _walked(terms.x, walks, tile.b)
    arguments = [Argument("channels", "i32", channels), *_axis_arguments(terms, walks, "filter", "stride", "dilation")]
    rules = _walk_rules(terms.x, walks)
    return TiledProduct(terms.k, n, ceil_div(dy.rows, tile.k), 1, a, b, out, True, terms.epilogue, arguments, rules)


_PRODUCTS = {"forward": _forward, "backward_data": _backward_data, "backward_weight": _backward_weight}


def _epilogue(terms: ConvTerms, out: Matrix, tile: Tile) -> EpilogueTerms:
    """There is one group, and a batch is a phase. A full operand lies as `out` does."""
    operands = (
        replace(given, batch_stride=0, row_stride=out.row_stride, column_stride=1)
        if each.kind == "full"
        else replace(given, batch_stride=0)
        for given, each in zip(terms.epilogue.operands, tile.epilogue.operands, strict=True)
    )
    return replace(terms.epilogue, bias_stride_batch=0, operands=tuple(operands))


def _windows(terms: ConvTerms) -> list[_Walk]:
    axes = zip(terms.output, terms.pad, terms.stride, terms.filter, terms.dilation, strict=True)
    return [_Walk(count, -pad, stride, (size - 1) * dilation) for count, pad, stride, size, dilation in axes]


def _walked(tensor: Tensor, walks: Sequence[_Walk], operand: Operand) -> Source:
    panels = operand.panels
    axes = (tensor.channel, *reversed(tensor.spatial), tensor.outer)
    inward = list(zip(walks, tensor.spatial, strict=True))[::-1]
    inputs: dict[str, Any] = map_inputs(panels, [axis.size for axis in axes], [axis.stride for axis in axes[1:]]) | {
        "lower_corner": tuple(walk.first for walk, _ in inward),
        "upper_corner": tuple(walk.upper_corner(axis.size) for walk, axis in inward),
        "element_strides": (1, *(walk.stride for walk, _ in inward), 1),
        "channels_per_pixel": panels.width,
    }
    return Source(
        lambda lines: TensorMap(tensor.pointer, {**inputs, "pixels_per_column": lines}, im2col=True),
        pitch=tensor.spatial[-1].stride * panels.element_bytes,
        total_bytes=tensor.elements * panels.element_bytes,
        windows=operand.k_major,
        limb_bytes=tensor.limb_bytes,
    )


def _walk_rules(tensor: Tensor, walks: Sequence[_Walk]) -> list[Rule]:
    rules = []
    for axis, walk, extent in zip(SPATIAL, walks, tensor.spatial, strict=True):
        corners = {"lower": walk.first, "upper": walk.upper_corner(extent.size)}
        inside = all_of(*(all_of(corner >= _CORNERS.start, corner < _CORNERS.stop) for corner in corners.values()))
        rules.append(
            Rule(
                all_of(inside, walk.reach <= _LARGEST_OFFSET, walk.stride <= _LARGEST_STRIDE),
                "along {axis} the window has corners {lower} and {upper}, reach {reach} and stride {stride}; "
                "TMA takes corners from -16 to 15, a reach of 31 and a stride of 8",
                axis=axis,
                reach=walk.reach,
                stride=walk.stride,
                **corners,
            )
        )
    return rules


def _axis_arguments(terms: ConvTerms, walks: Sequence[_Walk], *names: str) -> list[Argument]:
    """The numbers of each axis, with those that divide by its count of positions."""
    arguments = []
    for index, (axis, walk) in enumerate(zip(SPATIAL, walks, strict=True)):
        count = maximum(walk.count, 1)
        values = {"first": walk.first} | {name: getattr(terms, name)[index] for name in names}
        arguments += [reciprocal(f"reciprocal_{axis}", count), Argument(f"count_{axis}", "u32", count)]
        arguments += [Argument(f"{name}_{axis}", "i32", value) for name, value in values.items()]
    return arguments


def _pixel_rows(tensor: Tensor) -> Matrix:
    pixels, _ = merged((tensor.outer, *tensor.spatial))
    return tensor.as_matrix(pixels, replace(tensor.channel, stride=1), 0)


def _weights(w: Tensor, panels: Panels) -> Source:
    """A matrix of filters by channels for each tap."""
    taps, _ = merged(w.spatial)
    matrix = w.as_matrix(w.outer, replace(w.channel, stride=1), where(taps.size == 1, 0, taps.stride))
    return matrix_source(matrix, taps.size, panels)


def _reachable(tensor: Tensor) -> list[Rule]:
    return [strides_rule(tensor.name, tensor.dtype, [axis.stride for axis in (tensor.outer, *tensor.spatial)])]


def _evenly_spaced(tensor: Tensor, what: str, extents: Sequence[Extent]) -> Rule:
    extent, steady = merged(extents)
    holds = all_of(steady, (extent.stride > 0) | (extent.size <= 1))
    return Rule(holds, f"{{name}}'s {what} are not evenly spaced, as TMA needs", name=tensor.name)


def _even_pixels(tensor: Tensor) -> list[Rule]:
    return [*_reachable(tensor), _evenly_spaced(tensor, "pixels", (tensor.outer, *tensor.spatial))]


def _even_taps(w: Tensor) -> list[Rule]:
    return [*_reachable(w), _evenly_spaced(w, "taps", w.spatial)]


def _filters_as_rows(w: Tensor, width: int) -> list[Rule]:
    channels, sentence = w.channel.size, "{channels} channels are not a multiple of a panel's {width}"
    whole = Rule(any_of(w.padded, channels % width == 0), sentence, channels=channels, width=width)
    padded = replace(w.channel, size=round_up(channels, width))
    return [whole, *_reachable(w), _evenly_spaced(w, "taps and channels", (*w.spatial, padded))]
