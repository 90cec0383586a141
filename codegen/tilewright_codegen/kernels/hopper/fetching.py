"""When TMA brings a formula's full operand into the staging slots, while the tile is still being multiplied."""

from dataclasses import dataclass, replace

from ...recipe import Argument, Condition, TensorMap, all_of, any_of, where
from .gemm_view import takes_tma_stores
from .product import TiledProduct, matrix_map, used_if
from .tile import Tile


@dataclass(frozen=True, eq=False)
class Fetch:
    """Unless `applies`, the kernel reads the operand with ordinary loads as it finishes each chunk."""

    applies: Condition
    tensor_map: TensorMap
    arguments: tuple[Argument, ...]


def plan_fetch(product: TiledProduct, tile: Tile) -> Fetch | None:
    """The operand must lie as a TMA store's `out` does, and have its type. With beta, the slots hold the old `out`."""
    if tile.fetched is None:
        return None
    operand, epilogue = product.epilogue.operands[tile.fetched], tile.epilogue
    matrix = replace(
        product.out,
        pointer=operand.pointer,
        row_stride=operand.row_stride,
        column_stride=operand.column_stride,
        batch_stride=operand.batch_stride,
        align=operand.align,
    )
    types = {"f32": "f32", "output": epilogue.out_dtype, "input": epilogue.dtype}
    like_out = any_of(*(operand.has_type(name) for name, dtype in types.items() if dtype == epilogue.out_dtype))
    applies = all_of(product.tma_out, like_out, takes_tma_stores(matrix), product.epilogue.beta == 0)
    arguments = (
        Argument("fetches", "i32", where(applies, 1, 0)),
        Argument("fetched_batched", "i32", where(operand.batch_stride == 0, 0, 1)),
    )
    tensor_map = matrix_map(matrix, product.batch, tile.staging, tile.staging.lines)
    return Fetch(applies, used_if(applies, tensor_map), arguments)
