"""A convolution as an implicit GEMM: the C++ `View` that takes GEMM coordinates to addresses, and its arguments.

All three directions are one correlation, `map[pixel, feature] ~ image[pixel, window] * filter[feature, window]`, where
a window index is a tap and a channel. The forward direction computes the map, and backward-weight the filter.
Backward-data correlates dy with the filter turned round, once for each phase of the stride: the pixels of dx that are
a whole number of strides apart meet the same taps, so no product with an inserted zero is ever formed.
"""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tilewright.caching import cached_property
from tilewright.dtypes import ITEMSIZE

from ...contract import Matrix, Need
from ...epilogue import EpilogueTerms
from ...recipe import (
    Argument,
    Condition,
    Rule,
    Value,
    all_of,
    ceil_div,
    divisor_arguments,
    gcd,
    magnitude,
    maximum,
    minimum,
    round_up,
    where,
)
from ...source import Fragment
from .terms import SPATIAL, ConvTerms, Extent, Tensor, merged, result_of

if TYPE_CHECKING:
    from ...contract import Request

#: The two indices of each tensor of the correlation.
_INDICES = {"image": {"pixel", "window"}, "filter": {"feature", "window"}, "map": {"pixel", "feature"}}
_INDEX_LIMIT = 2**31 - 2**16  # leaves room for a tile that passes the edge


@dataclass(frozen=True, eq=False)
class ImplicitGemm:
    """One symbolic problem through a view. Where sizes vary over the batch, these are the largest."""

    m: Value
    n: Value
    k: Value
    batch: Value
    arguments: tuple[Argument, ...]  # what `ConvView.construct` reads
    rules: tuple[Rule, ...]
    epilogue: EpilogueTerms
    out: Matrix
    out_is_matrix: Condition  # whether `out` is true to the output's strides, as splitting k needs
    input_bytes: Value  # in memory, each counted once


@dataclass(frozen=True)
class ConvView:
    """With `channels_first`, pixels are the GEMM's columns and `vector` must be 1; otherwise vectors hold channels.

    A `pointwise` view takes only 1x1 filters with no padding. A `wide` one has 64-bit indices. A `padded` one may get
    copies whose channels are padded to the vector. With `run`, k counts the channels, or for backward-weight the
    images, as if they were padded to a multiple of it; the kernel must not read the rest.
    """

    direction: str
    dtype: str
    out_dtype: str
    channels_first: bool
    vector: int = 1
    pointwise: bool = False
    wide: bool = False
    padded: bool = False
    run: int = 1

    @staticmethod
    def of(request: "Request", vector: int, wide: bool) -> "ConvView":
        channels_first, pointwise = request.layout == "nchw", request.specialization == "filter1x1_pad0"
        padded = request.repack and vector > 1
        return ConvView(
            request.direction, request.dtype, request.out_dtype, channels_first, vector, pointwise, wide, padded
        )

    @property
    def name(self) -> str:
        """All that sets the source apart, but the types and the vector."""
        # Only backward-data has to know of padding: its filter is summed over an axis that is never padded.
        marks = {"1x1": self.pointwise, "wide": self.wide, "padded": self.padded and self.phased}
        layout = "nchw" if self.channels_first else "nhwc"
        return "_".join([self.direction, layout, *(mark for mark, is_set in marks.items() if is_set)])

    @property
    def phased(self) -> bool:
        return self.direction == "backward_data"

    @property
    def sums_pixels(self) -> bool:
        return self.direction == "backward_weight"

    @cached_property
    def indices(self) -> tuple[str, str, str]:
        """What the GEMM's rows, columns and depth count."""
        if self.sums_pixels:
            return "feature", "window", "pixel"
        return ("feature", "pixel", "window") if self.channels_first else ("pixel", "feature", "window")

    @cached_property
    def roles(self) -> dict[str, str]:
        """The tensor of the correlation that each of `a`, `b` and `out` is."""
        rows, columns, depth = self.indices
        pairs = {"a": {rows, depth}, "b": {columns, depth}, "out": {rows, columns}}
        return {name: role for name, pair in pairs.items() for role in _INDICES if _INDICES[role] == pair}

    def along(self, operand: str) -> str:
        """Whether neighbours in memory of `a` or `b` lie along "k" or along the "outer" index."""
        if self.channels_first:
            contiguous = {"image": "pixel", "map": "pixel", "filter": "window"}
        else:
            contiguous = {"image": "window", "map": "feature", "filter": "feature" if self.phased else "window"}
        return "k" if contiguous[self.roles[operand]] == self.indices[2] else "outer"

    @property
    def needs(self) -> dict[str, Need]:
        """For a kernel that loads whole vectors, and can write an output with any strides."""
        out = Need(contiguous=self.padded)
        if self.padded and self.sums_pixels:
            out = Need(self.vector)  # its columns include the padding of x's channels
        found = dict.fromkeys("xwy", Need(self.vector)) | {result_of(self.direction): out}
        return found | {"w": Need(contiguous=False)} if self.channels_first else found

    @property
    def definition(self) -> Fragment:
        """The C++ types `Index`, `Coordinate` and `View`, for file scope."""
        return Fragment("ops/conv/view.j2", {"view": self})

    @property
    def construct(self) -> Fragment:
        """Statements that make `view` from the kernel's arguments and `batch`."""
        return Fragment("ops/conv/construct.j2", {"view": self})

    def implicit_gemm(self, terms: ConvTerms) -> ImplicitGemm:
        tensors = self.tensors(terms)
        channels = (
            round_up(tensors["image"].channel.size, self.vector) if self.padded else tensors["image"].channel.size
        )
        images = terms.n
        if self.run > 1 and self.sums_pixels:
            images = round_up(images, self.run)
        elif self.run > 1:
            channels = round_up(channels, self.run)
        arguments = self._divisor("channels", channels)
        pixels, taps, phases = [], [], []
        for axis in range(len(SPATIAL)):
            stride, tap_step = terms.stride[axis], _tap_step(terms, axis)
            pixels.append(ceil_div(terms.image[axis], stride) if self.phased else terms.output[axis])
            taps.append(ceil_div(terms.filter[axis], tap_step) if self.phased else terms.filter[axis])
            phases.append(minimum(stride, terms.image[axis]) if self.phased else 1)
            arguments += self._axis_arguments(terms, axis, pixels[-1], taps[-1], phases[-1])
        for name, role in self.roles.items():
            arguments += self._tensor_arguments(name, role, tensors[role])
        features = tensors["map"].channel.size
        arguments += [self._integer("images", images), self._integer("features", features)]
        if self.padded and self.phased:
            arguments.append(self._integer("unpadded_channels", terms.k))

        sizes = {"pixel": images * math.prod(pixels), "feature": features, "window": channels * math.prod(taps)}
        m, n, k = (sizes[index] for index in self.indices)
        epilogue = terms.epilogue.transposed() if self.channels_first else terms.epilogue
        rules = self._range_rules(terms, sizes)
        out = self._out_matrix(terms, tensors[self.roles["out"]], channels)
        batch = terms.g * math.prod(phases)
        input_bytes = (tensors[self.roles["a"]].elements + tensors[self.roles["b"]].elements) * ITEMSIZE[self.dtype]
        return ImplicitGemm(m, n, k, batch, tuple(arguments), rules, epilogue, *out, input_bytes)

    def tensors(self, terms: ConvTerms) -> dict[str, Tensor]:
        """The tensors by their role in the correlation."""
        image, feature_map = (terms.y, terms.x) if self.phased else (terms.x, terms.y)
        return {"image": image, "filter": terms.w, "map": feature_map}

    def _integer(self, name: str, value: Value) -> Argument:
        return Argument(name, "i64" if self.wide else "i32", value)

    def _divisor(self, name: str, value: Value, *, of_pixels: bool = False) -> list[Argument]:
        return [Argument(name, "i64", value)] if of_pixels and self.wide else divisor_arguments(name, value)

    def _axis_arguments(self, terms: ConvTerms, axis: int, pixels: Value, taps: Value, phases: Value) -> list[Argument]:
        letter = SPATIAL[axis]
        values = {"stride": terms.stride[axis]}
        found = self._divisor(f"pixels_{letter}", pixels, of_pixels=True)
        if self.phased:
            values |= {"phases": phases, "map_size": terms.image[axis]}
            found += self._divisor(f"fewer_pixels_{letter}", maximum(pixels - 1, 0), of_pixels=True)
        if not self.pointwise:
            size = terms.output[axis] if self.phased else terms.image[axis]
            values |= {"image_size": size, "pad": terms.pad[axis], "dilation": terms.dilation[axis]}
            found += self._divisor(f"taps_{letter}", taps)
            if self.phased:
                tap_step = _tap_step(terms, axis)
                image_step = tap_step * terms.dilation[axis] // terms.stride[axis]
                values |= {"filter_size": terms.filter[axis], "tap_step": tap_step, "image_step": image_step}
                found += self._divisor(f"fewer_taps_{letter}", taps - 1)
        return found + [self._integer(f"{name}_{letter}", value) for name, value in values.items()]

    def _tensor_arguments(self, name: str, role: str, tensor: Tensor) -> list[Argument]:
        outer, channel = tensor.outer, tensor.channel
        if role == "filter" and self.phased:
            outer, channel = channel, outer
        strides = {"outer": outer, "channel": channel, **dict(zip(SPATIAL, tensor.spatial, strict=True))}
        return [
            Argument(
                name, "pointer", tensor.pointer, f"{tensor.dtype}*" if name == "out" else f"const {tensor.dtype}*"
            ),
            Argument(f"{role}_stride_group", "i64", tensor.group.stride),
            *(self._integer(f"{role}_stride_{axis}", extent.stride) for axis, extent in strides.items()),
        ]

    def span(self, terms: ConvTerms, role: str) -> Value:
        """How far apart two offsets into one group can be. They are also formed for places in the padding."""
        tensor = self.tensors(terms)[role]
        span = sum((extent.size - 1) * magnitude(extent.stride) for extent in tensor.extents[1:])
        if role == "image":
            span += sum(
                margin * magnitude(each.stride) for margin, each in zip(_margins(terms), tensor.spatial, strict=True)
            )
        return span

    def _range_rules(self, terms: ConvTerms, sizes: dict[str, Value]) -> tuple[Rule, ...]:
        spans = {"the filter": sizes["window"]}
        if not self.wide:
            spans["the image"] = maximum(sizes["pixel"], sizes["feature"], sum(terms.image) + 2 * sum(_margins(terms)))
            spans |= {tensor.name: self.span(terms, role) for role, tensor in self.tensors(terms).items()}
        sentence = "{name} spans {span} elements, too many for 32-bit indices"
        return tuple(Rule(span < _INDEX_LIMIT, sentence, name=name, span=span) for name, span in spans.items())

    def _out_matrix(self, terms: ConvTerms, out: Tensor, channels: Value) -> tuple[Matrix, Condition]:
        if self.sums_pixels:
            channel = Extent(channels, where(channels == out.channel.size, out.channel.stride, 1))
            window = (channel, *out.spatial) if self.channels_first else (*out.spatial, channel)
            rows, (columns, steady) = out.outer, merged(window)
        else:
            (rows, steady), columns = merged((out.outer, *out.spatial)), out.channel
            if self.channels_first:
                rows, columns = columns, rows
        sizes, strides = (rows.size, columns.size), (rows.stride, columns.stride)
        one_phase = math.prod(terms.stride) == 1 if self.phased else True
        matrix = Matrix(out.name, out.pointer, out.dtype, *sizes, *strides, out.group.stride, out.align)
        return matrix, all_of(steady, one_phase)


def _margins(terms: ConvTerms) -> list[Value]:
    axes = zip(terms.pad, terms.pad_end, terms.filter, terms.dilation, strict=True)
    return [begin + end + (taps - 1) * dilation for begin, end, taps, dilation in axes]


def _tap_step(terms: ConvTerms, axis: int) -> Value:
    """How far apart the taps are that one phase of the stride meets."""
    return terms.stride[axis] // gcd(terms.stride[axis], terms.dilation[axis])
