"""One instance: its rules, its kernel and its launch."""

from collections.abc import Mapping
from dataclasses import dataclass

from tilewright.dtypes import ITEMSIZE
from tilewright.problems import FULL_ALIGNMENT

from ...contract import Need, Request, TileValue
from ...epilogue import Epilogue
from ...layout import symbol
from ...ops.conv.solution import axes_rule
from ...ops.conv.terms import SPATIAL, ConvTerms, Tensor
from ...recipe import Argument, Kernel, Launch, Rule, Signature, Solution, Value, ceil_div, maximum, where
from ...source import render
from .cost import estimate_us
from .geometry import RECIPROCAL_BITS, Geometry
from .tiling import SHARED_BYTES, Tiling

_MOST_BLOCKS = 2**22  # HIP wants blocks times threads under 2^32
_MOST_SIDE = 2**30
_FULL_THREADS = 512  # on a unit, so that each may have 128 registers
_MOST_FILTER_BLOCKS = 4  # each loads the same patches again


@dataclass(frozen=True)
class PatchDesign:
    request: Request
    tiling: Tiling

    @property
    def tile(self) -> Mapping[str, TileValue]:
        tiling = self.tiling
        sizes = {"m": tiling.pixels, "n": tiling.filters, "k": tiling.channels, "groups": tiling.groups}
        return {**sizes, "threads": tiling.threads, "atom": tiling.atom.shape}

    @property
    def needs(self) -> Mapping[str, Need]:
        weights = Need(self.tiling.piece, transposed=self.request.direction != "forward")
        return {"x": Need(contiguous=False), "w": weights, "y": Need(contiguous=False)}

    def solution(self, terms: ConvTerms) -> Solution:
        tiling, target, geometry = self.tiling, self.request.target, Geometry(terms, self.tiling)
        launch = Launch(
            Kernel(self._symbol, self._render),
            (*_arguments(geometry), *self._epilogue.arguments(terms.epilogue)),
            grid=(geometry.blocks, 1, 1),
            block=(tiling.threads, 1, 1),
            attributes={"dependent_launch": 1} if target.dependent_launch else {},
            cost=estimate_us(tiling, geometry),
        )
        side = maximum(*map(sum, zip(terms.image, terms.pad, terms.pad_end, strict=True)))
        filters, most_filters = geometry.result.channel.size, _MOST_FILTER_BLOCKS * tiling.filters
        limits = {
            "a group has {count} channels of output": (filters, most_filters),
            "a padded axis has {count} pixels": (side, _MOST_SIDE),
            "it needs {count} blocks": (geometry.blocks, _MOST_BLOCKS),
        }
        rules = (
            *([axes_rule("stride", terms.stride, (1, 1, 1))] if terms.direction != "forward" else []),
            *(
                Rule(count <= most, text + "; the limit is {most}", count=count, most=most)
                for text, (count, most) in limits.items()
            ),
            geometry.rule,
        )
        return Solution(rules, (launch,))

    @property
    def _epilogue(self) -> Epilogue:
        return Epilogue.of(self.request)

    @property
    def _symbol(self) -> str:
        """The direction is a matter of the launch, so both share a kernel."""
        request, tiling = self.request, self.tiling
        shape = f"{tiling.pixels}x{tiling.filters}x{tiling.channels}_g{tiling.groups}"
        return self._epilogue.symbol("patch_mma", request.dtype, request.out_dtype, shape)

    def _render(self, signature: Signature) -> str:
        request, tiling, atom = self.request, self.tiling, self.tiling.atom
        lane = symbol("lane", atom.lanes)
        occupancy = max(min(tiling.resident_blocks, _FULL_THREADS // tiling.threads), 1)
        return render(
            "patch_mma/kernel.j2",
            request.target.name,
            symbol=self._symbol,
            signature=signature,
            target=request.target,
            dtype=request.dtype,
            tiling=tiling,
            atom=atom,
            sum_at=atom.d(lane, symbol("i", atom.d[1].size)),
            epilogue=self._epilogue,
            out_run=min(tiling.filters, FULL_ALIGNMENT // ITEMSIZE[request.out_dtype], 8),
            shared_bytes=SHARED_BYTES,
            reciprocal_bits=RECIPROCAL_BITS,
            occupancy=occupancy if request.target.kind == "cuda" else 1,  # clang seeks it unasked, and would only spill
        )


def _arguments(geometry: Geometry) -> list[Argument]:
    source, result, (deep, down, across) = geometry.source, geometry.result, geometry.walks
    numbers: dict[str, Value] = {
        "groups": source.group.size,
        "channels": source.channel.size,
        "filters": result.channel.size,
        "has_vectors": where(geometry.has_vectors, 1, 0),
        "first_tap": down.first_tap * geometry.patch_w + across.first_tap,
        "tap_step_h": down.tap_step * geometry.patch_w,
        "tap_step_w": across.tap_step,
        "first_tap_d": deep.first_tap,
        "tap_step_d": deep.tap_step,
    }
    for axis, walk, read, written in zip(SPATIAL, geometry.walks, source.spatial, result.spatial, strict=True):
        own = {"in": read.size, "out": written.size, "taps": walk.taps, "stride": walk.stride, "first": walk.first}
        numbers |= {f"{name}_{axis}": value for name, value in own.items()}
    shared = "group_blocks filter_blocks tiles_w tiles_h tile_w tile_h patch_w points plane_pitch slices"
    numbers |= {name: getattr(geometry, name) for name in shared.split()}
    for name in ("tile_w", "patch_w", "taps_w"):
        numbers[f"over_{name}"] = ceil_div(2**RECIPROCAL_BITS, maximum(numbers[name], 1))
    return [
        *_tensor_arguments("in", source, "const In*"),
        *_tensor_arguments("weights", geometry.weights, "const In*"),
        *_tensor_arguments("out", result, "Out*"),
        *(Argument(name, "i32", value) for name, value in numbers.items()),
    ]


def _tensor_arguments(name: str, tensor: Tensor, c_type: str) -> list[Argument]:
    """Only the outer axis has a stride of 64 bits."""
    axes = dict(zip(("group", "outer", "channel", *SPATIAL), tensor.extents, strict=True))
    strides = (Argument(f"{name}_stride_{at}", "i64" if at == "outer" else "i32", axes[at].stride) for at in axes)
    return [Argument(name, "pointer", tensor.pointer, c_type), *strides]
