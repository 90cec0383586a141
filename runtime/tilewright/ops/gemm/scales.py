"""Tells from its shape what a call's `scale_a` or `scale_b` spans."""

import math
from collections.abc import Container, Mapping

from ...dtypes import DTYPES
from ...errors import ArgumentError, ArgumentTypeError
from ...operand import Operand
from ..block_scales import SCALE_BLOCK, SCALE_NAMES, block_shape


def scale_kinds(operands: Mapping[str, Operand], m: int, n: int, k: int, as_blocks: Container[str]) -> dict[str, str]:
    """A shape has two readings only where k is one block, and both then give the same product.

    The plainer one is taken, unless the other scale has blocks, or this one is named in `as_blocks`.
    """
    readings = {name: _readings(name, operands, m, n, k) for name in SCALE_NAMES}
    has_blocks = ["block"] in readings.values()
    return {name: kinds[-1 if has_blocks or name in as_blocks else 0] for name, kinds in readings.items()}


def _readings(name: str, operands: Mapping[str, Operand], m: int, n: int, k: int) -> list[str]:
    """The plainest first."""
    if name not in operands:
        return ["none"]
    scale, matrix = operands[name], operands[name.removeprefix("scale_")]
    if scale.dtype != "f32":
        raise ArgumentTypeError(f"{name} must be f32, not {scale.dtype}")
    length, upright = (m, (m, 1)) if name == "scale_a" else (n, (1, n))
    kinds = ["scalar"] if math.prod(scale.shape) == 1 else ["vector"] * (scale.shape in (upright, (length,)))
    blocks: tuple[int, ...] = block_shape(name, m, n, k)
    if len(matrix.shape) == 1:
        blocks = (blocks[name == "scale_a"],)
    takes_blocks = DTYPES[matrix.dtype].is_fp8
    if takes_blocks and scale.shape[-len(blocks) :] == blocks:
        kinds.append("block")
    if kinds:
        return kinds
    wanted = f"{(length,)} is needed" + f", or {blocks} for blocks of {SCALE_BLOCK}" * takes_blocks
    hint = "; pass it transposed, as b is" * (name == "scale_b" and takes_blocks and scale.shape[:-3:-1] == blocks)
    raise ArgumentError(f"{name} has shape {scale.shape}, where {wanted}{hint}")
