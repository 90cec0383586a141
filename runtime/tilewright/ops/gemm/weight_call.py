"""Reads a call of `gemm` whose `b` is an imported weight, or a tuple of them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ...dtypes import ITEMSIZE
from ...errors import ArgumentError, ArgumentTypeError
from ...operand import Operand, dense_strides
from ...weights import Storage, Weight
from ...weights.storage import ORDER
from ..binding import Binding, CallOptions
from .problem import PARTS, GemmProblem, weight_operands


class WeightOptions(NamedTuple):
    """`dense` reads the call as if each weight were a row-major matrix of its shape."""

    names: tuple[str, ...]
    dense: CallOptions
    storage: Storage
    shapes: tuple[tuple[int, ...], ...]

    @property
    def problem_type(self) -> type[GemmProblem]:
        return GemmProblem

    @property
    def alternative(self) -> None:
        return None

    def bind(self, operands: Mapping[str, Operand]) -> Binding:
        dtype, (*leading, k, _) = operands["a"].dtype, self.shapes[0]
        stored = weight_operands(self.storage, leading[0] if leading else 1, k, [shape[-1] for shape in self.shapes])
        for name, wanted in stored.items():
            found = operands[name]
            if found._replace(align=min(found.align, wanted.align)) != wanted:
                raise ArgumentError(f"the weight's {name} no longer lies as `import_weight` made it; import it again")
        matrices = {
            name: Operand(shape, dense_strides(shape), dtype) for name, shape in zip(PARTS, self.shapes, strict=False)
        }
        binding = self.dense.bind({**operands, **matrices})
        problem = binding.problem.replace(**self.storage._asdict(), b1_strides=(), b2_strides=())
        steps = {name: each.strides[0] * ITEMSIZE[each.dtype] for name, each in stored.items()}
        loops = tuple((length, {**jumps, **steps} if jumps["b"] else jumps) for length, jumps in binding.loops)
        return Binding(problem, binding.out, loops)


def weight_call(dense: CallOptions, arrays: tuple[Any, ...]) -> tuple[WeightOptions, tuple[Any, ...]]:
    """Puts each weight's arrays in its place."""
    count = 1 + ("b1" in dense.names) + ("b2" in dense.names)
    weights = arrays[1 : 1 + count]
    if count > 1:
        _check_alike(weights)
    held: dict[str, Any] = {}
    for part, weight in zip(PARTS, weights, strict=False):
        held |= {part + ending: array for ending, array in weight.arrays.items() if part == "b" or ending != ORDER}
    options = WeightOptions(
        ("a", *held, *dense.names[1 + count :]), dense, weights[0].storage, tuple([each.shape for each in weights])
    )
    return options, (arrays[0], *held.values(), *arrays[1 + count :])


def _check_alike(weights: Sequence[Any]) -> None:
    if not all(type(each) is Weight for each in weights):
        raise ArgumentTypeError("b mixes imported weights and dense matrices; multiply by each kind in its own call")
    first = weights[0]
    for name, each in zip(PARTS[1:], weights[1:], strict=False):
        if each.shape[:-1] != first.shape[:-1]:
            raise ArgumentError(f"b is {first.shape} and {name} {each.shape}; weights may differ only in their columns")
        if each.storage != first.storage:
            raise ArgumentError(f"b has {first.storage} and {name} {each.storage}; the weights of a tuple must agree")
        if each.orders != first.orders:
            raise ArgumentError(f"b and {name} have different act-orders; multiply by each in its own call")
