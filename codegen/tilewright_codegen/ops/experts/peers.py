"""A layer of experts in PyTorch: a sort, two calls of `_grouped_mm`, and a weighted sum."""

from collections.abc import Mapping
from typing import Any

from tilewright import ExpertsProblem

from ..grouped_gemm.peers import grouped_mm
from ..peers import NamedCall, NoPeer, Peers, gate_sides


def _torch_call(_torch: Any, _problem: ExpertsProblem) -> NamedCall:
    raise NoPeer("PyTorch has no single call for experts")


def _torch_product(torch: Any, problem: ExpertsProblem, tensors: Mapping[str, Any]) -> dict[str, Any]:
    """Also gives what the rest needs of the sort, under a name that no operand can have."""
    sorting = torch.sort(tensors["ids"].reshape(-1))
    experts, order = sorting[0], sorting[1]
    ends = torch.searchsorted(experts, experts.new_ones(problem.experts).cumsum(0, dtype=experts.dtype), out_int32=True)
    acc = grouped_mm(torch)(tensors["x"][order // problem.top], tensors["gate_up"], ends)
    if problem.bias:
        acc = acc + tensors["bias"][experts]
    return gate_sides(problem, acc, problem.gate_up_columns) | {"the sort": (experts, order, ends)}


def _torch_rest(torch: Any, problem: ExpertsProblem, tensors: Mapping[str, Any], inner: Any) -> Any:
    experts, order, ends = tensors["the sort"]
    rows = grouped_mm(torch)(inner.type_as(tensors["x"]), tensors["down"], ends)
    if problem.down_bias:
        rows = rows + tensors["down_bias"][experts]
    by_token = rows[torch.argsort(order)].view(problem.tokens, problem.top, problem.hidden)
    return (by_token * tensors["weights"][..., None]).sum(1)


PEERS = Peers(
    _torch_call,
    lambda problem, name: problem.operands[name][:2],
    _torch_product,
    takes_steps=lambda _: True,
    torch_rest=_torch_rest,
)
