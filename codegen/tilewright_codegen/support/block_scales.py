"""How any kernel finds the scales that change along k, and adds a block's sums. block_scales.j2 has the C++ side."""

from collections.abc import Mapping
from dataclasses import dataclass

from tilewright.dtypes import DTYPES
from tilewright.ops.block_scales import SCALE_BLOCK
from tilewright.problems import SCALES

from ..contract import Impossible, Request
from ..recipe import Argument, Condition, Pointer, Value, either, field, where
from ..source import Fragment

#: The tile key by which a spec asks any family for them.
SCALES_KEY: Mapping[str, object] = {
    "type": "string",
    "enum": ["plain", "block"],
    "description": "With `block`, fp8 sums are scaled after each 128 of k. An fp8 weight times fp8 needs that too.",
}
BLOCK_SCALES = Fragment("support/block_scales.j2", {"block": SCALE_BLOCK})


@dataclass(frozen=True, eq=False)
class ScaleTerms:
    """The block scales of A or B. The pointer is null where it has none. `outer` is a row of A, or a block of n."""

    pointer: Pointer
    batch_stride: Value
    outer_stride: Value
    block_stride: Value

    @classmethod
    def of_fields(cls, name: str, outer: str) -> "ScaleTerms":
        strides = (where(is_block(name), field(f"{name}_stride_{axis}"), 0) for axis in ("batch", outer, "k"))
        return cls(either(is_block(name), Pointer(name), Pointer("")), *strides)

    def arguments(self, operand: str) -> list[Argument]:
        """What `scales_construct` reads."""
        strides = {"batch": self.batch_stride, "outer": self.outer_stride, "block": self.block_stride}
        return [
            Argument(f"{operand}_blocks", "pointer", self.pointer, "const f32*"),
            *(Argument(f"{operand}_blocks_{axis}", "i64", stride) for axis, stride in strides.items()),
        ]


def is_block(name: str) -> Condition:
    return field(f"{name}_kind") == SCALES.index("block")


def scales_construct(operand: str) -> str:
    """An expression of the type `BlockScales`, for the product `batch`."""
    name = f"{operand}_blocks"
    return f"BlockScales{{{name}, batch * {name}_batch, {name}_outer, {name}_block}}"


def wants_block_scales(tile: Mapping[str, object]) -> bool:
    return tile.get("scales") == "block"


def check_block_scales(request: Request) -> None:
    """What holds in every family."""
    is_fp8 = DTYPES[request.dtype].is_fp8
    if not wants_block_scales(request.tile):
        if is_fp8 and request.weight:
            raise Impossible("fp8 weights need block scales", "fp8 times a weight needs `scales: block`", ("scales",))
    elif not is_fp8 or request.op not in ("gemm", "grouped_gemm") or request.direction == "weights":
        message = "`scales: block` is for fp8, in a gemm or in a grouped_gemm by rows"
        raise Impossible("no block scales for the kind", message, ("scales",))
    elif request.layout[2] != "r":
        message = f"block scales need a row-major C, not layout {request.layout}. `repack: true` takes any output"
        raise Impossible("block scales need a row-major C", message)
    elif SCALE_BLOCK % request.tile.get("k", SCALE_BLOCK):
        message = f"with block scales a step lies inside one block, so k: {request.tile['k']} must divide {SCALE_BLOCK}"
        raise Impossible("a step spans blocks of scales", message, ("k",))
