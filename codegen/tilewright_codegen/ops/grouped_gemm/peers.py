"""The grouped product in PyTorch."""

from collections.abc import Mapping
from typing import Any

from tilewright import GroupedGemmProblem

from ..peers import Axes, NamedCall, NoPeer, Peers, gate_sides


def _torch_axes(problem: GroupedGemmProblem, name: str) -> Axes:
    operand = problem.operands[name]
    is_stacked = name == "b" if problem.by_rows else name not in ("a", "b")
    skipped = 1 if len(operand.shape) == 3 and not is_stacked else 0
    return operand.shape[skipped:], operand.strides[skipped:]


def grouped_mm(torch: Any) -> Any:
    if not hasattr(torch, "_grouped_mm"):
        raise NoPeer("this PyTorch has no _grouped_mm")
    return torch._grouped_mm


def _torch_call(torch: Any, _problem: GroupedGemmProblem) -> NamedCall:
    product = grouped_mm(torch)
    return "torch._grouped_mm", lambda a, b, offsets, out: product(a, b, offsets)


def _torch_product(torch: Any, problem: GroupedGemmProblem, tensors: Mapping[str, Any]) -> dict[str, Any]:
    offsets = tensors["offsets"]
    acc = grouped_mm(torch)(tensors["a"], tensors["b"], offsets)
    if problem.alpha != 1:
        acc = acc * problem.alpha
    if problem.beta:
        acc = acc + problem.beta * tensors["out"].float()
    if problem.bias and problem.by_rows:
        rows = offsets.new_ones(problem.m).cumsum(0, dtype=torch.int32)
        acc = acc + tensors["bias"][torch.searchsorted(offsets, rows).clamp(max=problem.groups - 1)]
    elif problem.bias:
        acc = acc + tensors["bias"][:, None]
    return gate_sides(problem, acc, problem.n)


def _takes_steps(problem: GroupedGemmProblem) -> bool:
    plain = problem.alpha == 1 and not problem.beta and not problem.bias and problem.activation == "none"
    return not plain or problem.out_dtype != problem.dtype


PEERS = Peers(_torch_call, _torch_axes, _torch_product, _takes_steps)
