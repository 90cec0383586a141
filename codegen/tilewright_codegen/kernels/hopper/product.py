"""What an operation looks like to the kernel: a product of two operands that tensor maps describe."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from tilewright.dtypes import ITEMSIZE

from ...contract import Matrix, Need
from ...epilogue import Epilogue, EpilogueTerms
from ...recipe import (
    Argument,
    Condition,
    Launch,
    Pointer,
    Rule,
    TensorMap,
    Term,
    Value,
    all_of,
    maximum,
    where,
)
from .feeds import Feed
from .panels import Operand, Panels
from .scheduler import Scheduler
from .tile import Tile

TMA_ALIGNMENT = 16
_STRIDE_LIMIT = 2**40
_UNSIGNED_TYPES = {1: 0, 2: 1, 4: 2}  # CUtensorMapDataType by size: a copy needs to know no more
_TF32_TYPE = 11
_SWIZZLES = {0: 0, 32: 1, 64: 2, 128: 3}  # CUtensorMapSwizzle
_PROMOTE_128_BYTES = 2  # CUtensorMapL2promotion; 256 bytes was slower on every shape


@dataclass(frozen=True, eq=False)
class Source:
    """One input. `tensor_map` takes the lines of a panel that one block loads; `pitch` is their distance in bytes.

    An input that is several matrices also has the maps of its `later_parts`, and that of the last which is not empty.
    """

    tensor_map: Callable[[Value], TensorMap]
    pitch: Value
    total_bytes: Value
    windows: bool = False  # Whether each block gathers windows or rows of its own, which L2 serves more slowly.
    later_parts: Mapping[str, Callable[[Value], TensorMap]] = field(default_factory=dict)
    last_part: Callable[[Value], TensorMap] | None = None
    limb_bytes: Value = 0

    def straddles(self, panels: Panels) -> Condition:
        """Whether a line of a panel may lie across two cache lines."""
        return self.pitch % panels.line_bytes != 0


@dataclass(frozen=True, eq=False)
class TiledProduct:
    """`batch` products of m x n, each of `steps` steps of k on average.

    `before` and `after` are launches that copy operands into and out of the first `workspace_bytes` of the workspace.
    """

    m: Value
    n: Value
    steps: Value
    batch: Value
    a: Source
    b: Source
    out: Matrix
    tma_out: Condition
    epilogue: EpilogueTerms
    arguments: Sequence[Argument] = ()
    rules: Sequence[Rule] = ()
    can_split: Condition = True
    before: Sequence[Launch] = ()
    after: Sequence[Launch] = ()
    workspace_bytes: Value = 0
    up: Source | None = None  # With a gate in halves, `b` has the gates, and counts the bytes of both.
    own_maps: Mapping[str, TensorMap] = field(default_factory=dict)  # In place of the usual ones, or of a feed's.
    depth: Value | None = None  # Of k, where a short last step may start further back.
    head_start: Sequence[Argument] = ()  # They come first, in the line of constants that a kernel reads first.
    scheduler: Scheduler | None = None  # A grouped product's. Its blocks work alone, and `steps` may be an estimate.

    @property
    def has_windows(self) -> bool:
        return self.a.windows or self.b.windows


class OperationView(Protocol):
    """An operation's half of a kernel. `template` has the macros that the shared pipeline calls."""

    @property
    def name(self) -> str: ...

    @property
    def template(self) -> str: ...

    @property
    def k_major(self) -> tuple[bool, bool]:
        """Whether k is the contiguous axis of A, and of B."""

    @property
    def has_epilogue(self) -> bool: ...

    @property
    def can_slice(self) -> bool: ...

    @property
    def is_cramped(self) -> bool:
        """Whether a formula's first array operand already calls for small chunks, which spare registers and slots."""

    def epilogue(self, asked: Epilogue) -> Epilogue:
        """The epilogue as the kernel sees it."""

    def adapted(self, tile: Tile) -> Tile:
        """The tile, with what this operation asks of the pipeline."""

    def needs(self, tile: Tile) -> Mapping[str, Need]: ...

    def product(self, terms: Any, tile: Tile) -> TiledProduct: ...


def input_need(operand: Operand, further: Callable[[Any], Sequence[Rule]]) -> Need:
    """What TMA asks of an input."""
    return Need(TMA_ALIGNMENT // operand.element_bytes, whole_vectors=False, further=further, limbs=operand.limbs > 1)


def strides_rule(name: Term | str, dtype: str, strides: Sequence[Value]) -> Rule:
    limit = _STRIDE_LIMIT // ITEMSIZE[dtype]
    holds = all_of(*((stride >= 0) & (stride < limit) for stride in strides))
    return Rule(holds, "a stride of {name} is negative or past 2^40 bytes, which TMA cannot follow", name=name)


def map_inputs(panels: Panels, sizes: Sequence[Value], strides: Sequence[Value]) -> dict[str, Any]:
    """What tiled and im2col maps share. The driver takes no empty axis; `strides` count elements."""
    return {
        "data_type": _TF32_TYPE if panels.is_tf32 else _UNSIGNED_TYPES[panels.element_bytes],
        "swizzle": _SWIZZLES[panels.swizzle_bytes],
        "l2_promotion": _PROMOTE_128_BYTES,
        "dims": tuple(maximum(size, 1) for size in sizes),
        "strides": tuple(stride * panels.element_bytes for stride in strides),
    }


def matrix_map(matrix: Matrix, batch: Value, panels: Panels, lines: Value) -> TensorMap:
    """Boxes of `lines` rows by one panel's width. The rows of `matrix` are contiguous."""
    sizes = matrix.columns, matrix.rows, where(matrix.batch_stride == 0, 1, batch)
    inputs = map_inputs(panels, sizes, (matrix.row_stride, matrix.batch_stride))
    return TensorMap(matrix.pointer, {**inputs, "box": (panels.width, lines, 1)})


def used_if(condition: Condition, tensor_map: TensorMap) -> TensorMap:
    """A map with no buffer is not encoded."""
    pointer = tensor_map.pointer
    return replace(tensor_map, pointer=Pointer(where(condition, pointer.buffer, ""), pointer.byte_offset))


def input_maps(source: Source, feed: Feed, size: Value, sharers: Value) -> dict[str, TensorMap]:
    """A block's share of a box. Where lines are rows of A or columns of B, the last of `size` get a shorter one."""
    lines = feed.operand.box_lines // sharers
    maps = {f"{feed.name}_map": source.tensor_map(lines)}
    if feed.operand.k_major:
        edge = (source.last_part or source.tensor_map)((size - 1) % lines + 1)
        maps[f"{feed.name}_edge_map"] = used_if(size % feed.extent != 0, edge)
    if feed.limb:
        offset = feed.limb * source.limb_bytes
        return {name: replace(each, pointer=each.pointer.plus(offset)) for name, each in maps.items()}
    return maps | {f"{feed.name}_{name}_map": part(lines) for name, part in source.later_parts.items()}


def matrix_source(matrix: Matrix, batch: Value, panels: Panels) -> Source:
    copies = where(matrix.batch_stride == 0, 1, batch)
    return Source(
        lambda lines: matrix_map(matrix, batch, panels, lines),
        pitch=matrix.row_stride * panels.element_bytes,
        total_bytes=copies * matrix.rows * matrix.columns * panels.element_bytes,
        limb_bytes=matrix.limb_bytes,
    )
