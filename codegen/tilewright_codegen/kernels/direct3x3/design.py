"""One direct 3x3 instance: its rules, its launch and its cost."""

from collections.abc import Mapping
from dataclasses import dataclass

from tilewright.problems import ACTIVATIONS

from ...contract import Need, Request, TileValue
from ...epilogue import Epilogue
from ...ops.conv.solution import axes_rule
from ...ops.conv.terms import ConvTerms, Tensor
from ...recipe import (
    SHARED_LIMIT,
    UNITS,
    Argument,
    Kernel,
    Launch,
    Rule,
    Signature,
    Solution,
    Value,
    ceil_div,
    maximum,
    where,
)
from ...source import render
from ...targets.rates import fitted_rates
from .tile import FIELDS, STAGED_CHANNELS, TAPS, WAVES, DirectTile

_MOST_BLOCKS = 2**23  # so that lanes can be counted in 31 bits, which also keeps within HIP's grid limit
_MOST_SIDE = 2**30


@dataclass(frozen=True)
class DirectDesign:
    request: Request
    shape: DirectTile

    @property
    def tile(self) -> Mapping[str, TileValue]:
        given = {key: getattr(self.shape, name) for key, name in FIELDS.items()}
        return {**given, "threads": self.shape.threads, "register_estimate": self.shape.registers}

    @property
    def needs(self) -> Mapping[str, Need]:
        return {"x": Need(self.shape.vector), "w": Need(contiguous=False), "y": Need(self.shape.vector)}

    def solution(self, terms: ConvTerms) -> Solution:
        shape, forward = self.shape, terms.direction == "forward"
        source, result = (terms.x, terms.y) if forward else (terms.y, terms.x)
        _, height, width = terms.image
        grid = _Grid(shape, result)
        # Backward-data is the same correlation with the filter flipped, and its two channel axes exchanged.
        filter_axis, channel_axis = (terms.w.outer, terms.w.channel) if forward else (terms.w.channel, terms.w.outer)
        _, tap_rows, tap_columns = (extent.stride if forward else -extent.stride for extent in terms.w.spatial)
        first_tap = terms.w.pointer if forward else terms.w.pointer.plus(-2 * (tap_rows + tap_columns) * 4)
        weight_strides = {"group": terms.w.group.stride, "filter": filter_axis.stride, "channel": channel_axis.stride}
        weight_strides |= {"row": tap_rows, "column": tap_columns}
        counts = {"channels": source.channel.size, "filters": result.channel.size, "height": height, "width": width}
        arguments = (
            *_tensor_arguments("in", source, "const f32*"),
            *_tensor_arguments("out", result, "Out*"),
            Argument("weights", "pointer", first_tap, "const f32*"),
            *(Argument(f"weight_stride_{axis}", "i64", stride) for axis, stride in weight_strides.items()),
            *self._epilogue.arguments(terms.epilogue.transposed()),
            *(Argument(name, "i32", count) for name, count in counts.items()),
            *(Argument(name, "u32", count) for name, count in vars(grid).items()),
        )
        launch = Launch(
            Kernel(self._symbol, self._render),
            arguments,
            grid=(grid.blocks(result), 1, 1),
            block=(shape.threads, 1, 1),
            shared_bytes=shape.unused_shared_bytes,
            attributes={"dependent_launch": 1} if shape.target.dependent_launch else {},
            cost=_time(shape, source, result),
        )
        return Solution(self._rules(terms, launch.grid[0]), (launch,), preference=_preference(shape, result))

    def _rules(self, terms: ConvTerms, blocks: Value) -> tuple[Rule, ...]:
        side, shared = maximum(*terms.image, terms.c, terms.k), self.shape.weight_bytes + self.shape.unused_shared_bytes
        vector, width = self.shape.vector, terms.image[2]
        return (
            axes_rule("filter", terms.filter, (1, 3, 3)),
            axes_rule("stride", terms.stride, (1, 1, 1)),
            axes_rule("dilation", terms.dilation, (1, 1, 1)),
            axes_rule("padding", terms.pad, (0, 1, 1)),
            axes_rule("padding at the end", terms.pad_end, (0, 1, 1)),
            Rule(terms.image[0] == 1, "the image has depth {depth}; it takes only flat ones", depth=terms.image[0]),
            Rule(width % vector == 0, "the width {width} is not a multiple of {vector}", width=width, vector=vector),
            Rule(side <= _MOST_SIDE, "an axis has {side} elements; the limit is {most}", side=side, most=_MOST_SIDE),
            Rule(
                blocks <= _MOST_BLOCKS,
                "it needs {blocks} blocks; the limit is {most}",
                blocks=blocks,
                most=_MOST_BLOCKS,
            ),
            Rule(
                shared <= SHARED_LIMIT,
                "it needs {size} bytes of shared memory of {most}",
                size=shared,
                most=SHARED_LIMIT,
            ),
        )

    @property
    def _epilogue(self) -> Epilogue:
        return Epilogue.of(self.request)

    @property
    def _symbol(self) -> str:
        """The direction and the wave limit are matters of the launch, so they share a kernel."""
        shape = self.shape
        patch = f"f{shape.filters}_l{shape.lines}_c{shape.columns}_v{shape.vector}"
        return self._epilogue.symbol("direct3x3", self.request.out_dtype, patch)

    def _render(self, signature: Signature) -> str:
        # ptxas spends every register that it is allowed; clang seeks occupancy unasked, and would only spill.
        target = self.request.target
        occupancy = min(4, target.simd_waves(self.shape.registers)) if target.kind == "cuda" else 1
        return render(
            "direct3x3/kernel.j2",
            target.name,
            symbol=self._symbol,
            signature=signature,
            tile=self.shape,
            epilogue=self._epilogue,
            staged_channels=STAGED_CHANNELS,
            occupancy=occupancy,
            relu=ACTIVATIONS.index("relu"),
            dependent_launch=target.dependent_launch,
        )


class _Grid:
    """Lanes count through the patches of all images; blocks through the filters, then the patches, then the groups."""

    def __init__(self, shape: DirectTile, result: Tensor) -> None:
        _, height, width = result.spatial
        self.patches_across = ceil_div(width.size, shape.columns)
        self.patches_down = ceil_div(height.size, shape.lines)
        self.patches = self.patches_across * self.patches_down * result.outer.size
        self.patch_blocks = ceil_div(self.patches, shape.threads)
        self.filter_blocks = ceil_div(result.channel.size, shape.filters)

    def blocks(self, result: Tensor) -> Value:
        return self.filter_blocks * self.patch_blocks * result.group.size


def _tensor_arguments(name: str, tensor: Tensor, c_type: str) -> list[Argument]:
    axes = {"group": tensor.group, "image": tensor.outer, "channel": tensor.channel, "row": tensor.spatial[1]}
    strides = [Argument(f"{name}_stride_{axis}", "i64", extent.stride) for axis, extent in axes.items()]
    return [Argument(name, "pointer", tensor.pointer, c_type), *strides]


def _preference(shape: DirectTile, result: Tensor) -> Value:
    """An untuned problem gets the default patch, or one filter where they are odd. Other patches wait to be tuned."""
    pair, single = DirectTile(shape.target), DirectTile(shape.target, filters=1)
    return where(result.channel.size % 2 == 0, int(shape == pair), int(shape == single))


def _time(shape: DirectTile, source: Tensor, result: Tensor) -> Value:
    """Microseconds: the longest of issuing instructions, waiting for loads, and moving the bytes."""
    target, channels = shape.target, source.channel.size
    rates = fitted_rates(target, "direct3x3")
    fma = 2e6 * WAVES * target.wave_size * target.units / target.peak["f32"]  # one instruction of a whole block
    loads = (shape.lines + 2) * (shape.columns // shape.vector + 2)
    busy = fma * (TAPS * shape.sums + rates.load_instructions * loads + shape.channel_weights)
    finish = fma * (rates.finish_instructions + rates.store_instructions * shape.sums)
    on_a_unit = ceil_div(_Grid(shape, result).blocks(result), UNITS)
    issuing = on_a_unit * (channels * busy + finish)
    alone = channels * (busy + rates.channel_latency) + finish + rates.finish_latency
    waiting = ceil_div(on_a_unit, shape.resident_blocks) * alone
    moving = (source.elements + result.elements) * (4e6 / (rates.bandwidth_share * target.bandwidth))
    time: Value = rates.start + maximum(issuing, waiting, moving)
    return time
