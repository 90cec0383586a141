"""The matrix product that a launch computes, and the views through which the kernel sees its operands."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from ...contract import Matrix, Need
from ...epilogue import EpilogueTerms
from ...recipe import Argument, Condition, Pointer, Rule, Value
from ...support.groups import Strips
from .gate import Gate
from .operand import Access
from .tiling import Tiling

#: Arguments that only lanes compute with. Whatever moves an input's address must stay scalar, for the buffer loads.
EPILOGUE_ARGUMENTS = re.compile(r"partial_\w+|bias_stride_\w+|scale_[ab]_stride|operand_\d_stride_\w+")


@dataclass(frozen=True, eq=False)
class BlockProduct:
    """A symbolic GEMM or implicit GEMM. Where sizes vary over the batch, these are the largest."""

    m: Value
    n: Value
    k: Value
    batch: Value
    arguments: tuple[Argument, ...]  # what constructs the view
    epilogue: EpilogueTerms
    workspace: Pointer
    input_bytes: Value  # in memory, each counted once
    out: Matrix
    out_is_aligned: Condition  # whether the output takes whole vectors
    out_is_matrix: Condition = True  # whether `out` is true to the output's strides, as splitting k needs
    rules: tuple[Rule, ...] = ()
    mean_depth: Value = 1  # the mean k of the batch, as a part of the largest
    parts: tuple[Value, ...] = ()  # the columns of each part of B, if each is tiled by itself
    strips: Strips | None = None  # what the rows are cut into, if they are grouped


class BlockView(Protocol):
    """Maps GEMM coordinates to addresses. In C++ it is the struct `View` of dense.j2."""

    @property
    def name(self) -> str:
        """All that sets its source apart, but the types and the vectors."""

    @property
    def definition(self) -> object: ...

    @property
    def construct(self) -> object:
        """Statements that make `view` from the kernel's arguments, `batch` and `work`."""

    @property
    def addressing(self) -> str:
        """Loads are a 32-bit distance from the corner of a "tile" or the start of a "tensor", or take a "pointer"."""

    @property
    def is_strided(self) -> bool:
        """Whether an address is each coordinate times a stride, and so needs no decoding."""

    @property
    def is_padded(self) -> bool:
        """Whether a tile may pass an edge."""

    @property
    def sizes_vary(self) -> bool:
        """Whether a matrix of the batch may be too small to have a block's tile."""

    @property
    def any_out(self) -> bool:
        """Whether the output may have any strides, length and alignment."""

    @property
    def out_is_always_matrix(self) -> bool: ...

    @property
    def gate(self) -> Gate | None: ...

    @property
    def interleaves_b(self) -> bool:
        """Whether B's columns come from two matrices. Its lanes then hold whole pointers, and ask `b_offset`."""

    @property
    def has_parts(self) -> bool:
        """Whether a block may see one part of B, whose columns start at the view's `first_column`."""

    @property
    def epilogue_batch(self) -> str:
        """The C++ variable that is the epilogue's batch."""

    @property
    def has_strips(self) -> bool:
        """Whether the rows come in groups, which are tiled one by one."""

    @property
    def gathers(self) -> bool:
        """Whether A's rows are found through an index."""

    @property
    def prefetches_out(self) -> bool:
        """Whether a block asks L2 early for the output's old values, where the target can."""

    @property
    def can_split(self) -> bool: ...

    @property
    def out_vector(self) -> int: ...

    def access(self, operand: str) -> Access: ...

    def can_leave_scalars(self, argument: Argument) -> bool:
        """Whether a general kernel may keep this argument in a vector register on AMD."""

    def needs(self, tiling: Tiling) -> Mapping[str, Need]: ...

    def product(self, terms: Any, tiling: Tiling) -> BlockProduct: ...
