"""Reads a call, of any operation, that has imported weights in the place of matrices."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..dtypes import ITEMSIZE
from ..errors import ArgumentError, ArgumentTypeError
from ..operand import Operand, dense_strides
from ..weights import Storage, Weight
from ..weights.storage import ORDER, SCALES
from .binding import Binding, CallOptions
from .problem import Problem

#: These are joined to `b`, and read A in its order.
_LATER_PARTS = ("b1", "b2")


class _Imported(NamedTuple):
    """All of a weight but its arrays."""

    name: str
    storage: Storage
    shape: tuple[int, ...]

    @property
    def operands(self) -> dict[str, Operand]:
        *leading, k, n = self.shape
        return weight_operands(self.storage, leading[0] if leading else 1, {self.name: (k, n)})


class WeightOptions(NamedTuple):
    """`dense` reads the call as if each weight were a row-major array of its shape."""

    names: tuple[str, ...]
    dense: CallOptions
    weights: tuple[_Imported, ...]

    @property
    def problem_type(self) -> type[Problem]:
        return self.dense.problem_type

    @property
    def alternative(self) -> None:
        return None

    @property
    def has_number_scale(self) -> bool:
        return getattr(self.dense, "has_number_scale", False)

    @property
    def array_counts(self) -> list[tuple[int, int]]:
        """Each weight's slot in the dense call, where the output has 0, and how many of its arrays are read."""
        return [(1 + self.dense.names.index(each.name), len(each.operands)) for each in self.weights]

    def bind(self, operands: Mapping[str, Operand]) -> Binding:
        stored = {name: operand for each in self.weights for name, operand in each.operands.items()}
        for name, wanted in stored.items():
            if operands[name]._replace(align=min(operands[name].align, wanted.align)) != wanted:
                raise ArgumentError(f"the weight's {name} no longer lies as `import_weight` made it; import it again")
        dtype, first = operands[self.names[0]].dtype, self.weights[0].name
        matrices = {each.name: Operand(each.shape, dense_strides(each.shape), dtype) for each in self.weights}
        binding = self.dense.bind({**operands, **matrices})
        steps = {name: each.strides[0] * ITEMSIZE[each.dtype] for name, each in stored.items()}
        loops = tuple((length, {**jumps, **steps} if jumps[first] else jumps) for length, jumps in binding.loops)
        return Binding(binding.problem.with_weight(self._common_storage()), binding.out, loops)

    def _common_storage(self) -> Storage:
        """A weight that is no longer than a group has one group, whatever size the others' are."""
        first = max(self.weights, key=lambda each: each.shape[-2])
        for each in self.weights:
            if each.storage != first.storage.settled(each.shape[-2]):
                raise ArgumentError(
                    f"{first.name} has {first.storage} and {each.name} {each.storage}; one call's weights must agree"
                )
        return first.storage


def weight_operands(storage: Storage, matrices: int, shapes: Mapping[str, tuple[int, int]]) -> dict[str, Operand]:
    """The buffers of weights that have these names and sizes."""
    return {
        name + ending: operand
        for name, (k, n) in shapes.items()
        for ending, operand in storage.operands(matrices, k, n).items()
        if ending != ORDER or name not in _LATER_PARTS
    }


def _matrices(problem_type: type[Problem]) -> set[str]:
    """The buffers that may be weights."""
    names = {buffer.name for buffer in problem_type.buffers}
    return {name for name in names if name + SCALES in names}


def has_weights(options: CallOptions, arrays: Mapping[str, Any]) -> bool:
    held = [name for name, array in arrays.items() if type(array) is Weight]
    return bool(held) and not _matrices(options.problem_type).isdisjoint(held)


def weight_call(dense: CallOptions, arrays: Mapping[str, Any]) -> tuple[WeightOptions, tuple[Any, ...]]:
    """Puts each weight's arrays in its place."""
    held, weights, matrices = {}, [], _matrices(dense.problem_type)
    for name, array in arrays.items():
        if name not in matrices:
            held[name] = array
            continue
        if type(array) is not Weight:
            raise ArgumentTypeError(f"{name} is dense beside an imported weight; a call takes all of one kind")
        weights.append(_Imported(name, array.storage, array.shape))
        for ending, each in array.arrays.items():
            held[name + ending] = each
        if name in _LATER_PARTS:
            _check_joined(name, array, arrays["b"])
            held.pop(name + ORDER, None)
    return WeightOptions(tuple(held), dense, tuple(weights)), tuple(held.values())


def _check_joined(name: str, part: Weight, first: Weight) -> None:
    if part.shape[:-1] != first.shape[:-1]:
        raise ArgumentError(f"b is {first.shape} and {name} {part.shape}; weights may differ only in their columns")
    if part.orders != first.orders:
        raise ArgumentError(f"b and {name} have different act-orders; multiply by each in its own call")
