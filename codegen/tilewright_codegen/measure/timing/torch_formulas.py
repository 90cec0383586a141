"""A problem with a formula as a PyTorch program: the product, and then the formula's steps one by one."""

from collections.abc import Callable
from typing import Any

from tilewright import Problem
from tilewright.dtypes import ARRAY_NAMES, DTYPES
from tilewright.epilogue import Node
from tilewright.epilogue.in_torch import evaluate

from ...ops import lowering_of


def torch_program(torch: Any, problem: Problem) -> Callable[..., Any]:
    """A function of the problem's tensors, in the order of `problem.operands`, that returns a new output.

    It is a graph of plain calls, which `torch.compile` takes whole whatever the formula.
    """
    graph = torch.fx.Graph()
    tracer = torch.fx.proxy.GraphAppendingTracer(graph)
    tensors = {name: torch.fx.Proxy(graph.placeholder(f"t{at}"), tracer) for at, name in enumerate(problem.operands)}
    peers = lowering_of(problem.op).peers
    names = peers.torch_product(torch, problem, tensors)
    product = next(iter(names.values()))

    def number(value: float) -> Any:
        return product.new_full((), value, dtype=torch.float32)

    for each in problem.formula_operands:
        if each.dtype is None:
            names[each.name] = number(each.value or 0.0)
        else:
            tensor = tensors[problem.buffer_of(each.name)]
            names[each.name] = tensor.float() if DTYPES[each.dtype].bits == 8 else tensor
    plain = Node("name", value="acc")
    activated = plain if problem.activation == "none" else Node(problem.activation, (plain,))
    result = evaluate(torch, problem.formula.tree if problem.formula else activated, names, number)
    if peers.torch_rest:
        result = peers.torch_rest(torch, problem, names | tensors, result)
    graph.output(_converted(torch, result, problem.out_dtype).node)
    program: Callable[..., Any] = torch.fx.GraphModule(torch.nn.Module(), graph).forward
    return program


def _converted(torch: Any, result: Any, dtype: str) -> Any:
    """PyTorch's own conversions do not saturate."""
    wanted = getattr(torch, ARRAY_NAMES[dtype])
    if DTYPES[dtype].is_integer:
        result = result.double().round().clamp(torch.iinfo(wanted).min, torch.iinfo(wanted).max)
    elif DTYPES[dtype].bits == 8:
        result = result.clamp(torch.finfo(wanted).min, torch.finfo(wanted).max)
    return result.to(wanted)
