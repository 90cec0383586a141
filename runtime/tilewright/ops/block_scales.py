"""Scales that change along k: one for each 128 of a row of A, and one for each 128 x 128 of B."""

from collections.abc import Mapping, Sequence

from ..checks import whole_number
from ..dtypes import ITEMSIZE
from ..errors import ArgumentError
from ..operand import Operand, dense_strides

SCALE_BLOCK = 128
SCALE_NAMES = ("scale_a", "scale_b")
_STRIDE_FIELDS = {
    name: [f"{name}_stride_{axis}" for axis in ("batch", *axes)]
    for name, axes in zip(SCALE_NAMES, ("mk", "kn"), strict=True)
}
#: The fields of a problem that has no block scales.
NO_BLOCK_SCALES = {"block_scales": 0} | {field: 0 for fields in _STRIDE_FIELDS.values() for field in fields}


def blocks_in(length: int) -> int:
    """The last may be partial."""
    return -(-length // SCALE_BLOCK)


def block_shape(name: str, m: int, n: int, k: int) -> tuple[int, int]:
    return (m, blocks_in(k)) if name == "scale_a" else (blocks_in(k), blocks_in(n))


def block_operand(shape: tuple[int, ...], strides: tuple[int, ...]) -> Operand:
    """With no strides, it is dense and row-major."""
    return Operand(shape, strides or dense_strides(shape), "f32", ITEMSIZE["f32"])


def settled_strides(name: str, kind: str, given: Sequence[int] | None, shape: tuple[int, ...]) -> tuple[int, ...]:
    """The value of a line's key `scale_a_strides` or `scale_b_strides`, which is empty for a dense array."""
    if not given:
        return ()
    key = f"{name}_strides"
    if kind != "block" or len(given) != len(shape):
        raise ArgumentError(f"{key} needs {name}=block, and has 3 values: for the batch, the rows and the columns")
    strides = block_operand(shape, tuple(whole_number(key, each) for each in given)).used_strides()
    return () if strides == block_operand(shape, ()).used_strides() else strides


def block_fields(operands: Mapping[str, Operand]) -> dict[str, int]:
    """Given a problem's operands, among which only a block scale has three axes."""
    found = NO_BLOCK_SCALES
    for name, fields in _STRIDE_FIELDS.items():
        if name in operands and len(operands[name].shape) == len(fields):
            found = {**found, "block_scales": 1, **dict(zip(fields, operands[name].used_strides(), strict=True))}
    return found
