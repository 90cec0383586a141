"""The tensors of one matrix of a checkpoint, handed out on the host once their types and shapes are checked."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import ArgumentError, ArgumentTypeError
from .codes import Array
from .homes import on_host, type_name
from .storage import LEAST_GROUP

WORDS = ("int32", "uint32")
REALS = ("float16", "bfloat16", "float32")
INDICES = ("int32", "int64")
_USUAL_MULTIPLE = 16  # of the groups that tools write


@dataclass(frozen=True)
class Tensors:
    """With a `leading` axis of experts, this is the view of one. `group` is the size that the caller gave."""

    format: str
    arrays: Mapping[str, Any]
    group: int | None = None
    leading: tuple[int, ...] = ()
    expert: int = 0

    def __contains__(self, name: str) -> bool:
        return name in self.arrays

    def shape(self, name: str, *axes: str) -> tuple[int, ...]:
        """Of one matrix's part of a tensor, which must have these axes."""
        shape = tuple(self.arrays[name].shape)
        if len(shape) != len(self.leading) + len(axes):
            raise self.misshapen(name, f"({', '.join(map(str, (*self.leading, *axes)))})")
        return shape[len(self.leading) :]

    def take(self, name: str, types: tuple[str, ...], *shapes: tuple[int, ...], shared: bool = False) -> Array:
        """A tensor that has one of these shapes. One that is `shared` may lack the axis of experts."""
        array, shape = self.arrays[name], tuple(self.arrays[name].shape)
        if type_name(array) not in types:
            raise ArgumentTypeError(f"{self.format}: {name} must be {' or '.join(types)}, not {type_name(array)}")
        if any(shape == (*self.leading, *each) for each in shapes):
            array = array[self.expert] if self.leading else array
        elif not (shared and shape in shapes):
            raise self.misshapen(name, str((*self.leading, *shapes[0])))
        host = on_host(array)
        return host.view(np.uint32) if types == WORDS else host

    def group_size(self, name: str, k: int, count: int, n: int, axis: int) -> int:
        """From the `count` of groups along an `axis` of the scales. The last group may be short."""
        # Two groups in 192 may be 128 and 64, or both 96. Of the formats, only GPTQ is written with a short one.
        if not self.group and not self.format.startswith("gptq") and count and k % (count * _USUAL_MULTIPLE) == 0:
            return k // count
        sizes = [self.group] if self.group else [k, *(LEAST_GROUP << step for step in range(k.bit_length()))]
        for size in sizes:
            if -(-k // (size := size if size > 0 else k)) == count:
                return size

        def wanted(size: int) -> str:
            shape = (-(-k // size), n) if axis == 0 else (n, -(-k // size))
            return f"{(*self.leading, *shape)} for {'one group' if size >= k else f'groups of {size}'}"

        usual = [size if size > 0 else k for size in sizes] if self.group else [32, 64, 128, k]
        raise self.misshapen(name, " or ".join(dict.fromkeys(map(wanted, usual))), f"; k is {k}")

    def misshapen(self, name: str, wanted: str, note: str = "") -> ArgumentError:
        return ArgumentError(
            f"{self.format}: {name} has shape {tuple(self.arrays[name].shape)}, where {wanted} is needed{note}"
        )
