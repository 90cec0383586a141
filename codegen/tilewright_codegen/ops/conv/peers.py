"""Convolution in PyTorch."""

from collections.abc import Mapping
from typing import Any

from tilewright import ConvProblem, ConvTransposeProblem
from tilewright.ops.conv.call import ungrouped

from ..peers import Axes, NamedCall, NoPeer, Peers


def _torch_axes(problem: ConvProblem, name: str) -> Axes:
    operand = problem.operands[name]
    if len(operand.shape) == 1:
        return operand.shape, operand.strides
    tensor = next((tensor for tensor, buffer in problem.tensor_buffers.items() if buffer == name), None)
    if tensor is None:  # a formula's operand, which has the output's axes
        tensor, operand = problem.result, operand._replace(shape=problem.operands["out"].shape)
        groups, _, channels, *_ = operand.shape
        if groups > 1 and channels > 1 and operand.strides[0] != channels * operand.strides[2]:
            raise NoPeer("PyTorch takes no operand whose groups are apart")
    return ungrouped(tensor, operand, "nchw")[:2]


def _torch_call(torch: Any, problem: ConvProblem) -> NamedCall:
    """An activation is left out, to the peer's advantage."""
    if problem.pad != problem.pad_end or (problem.layout == "gnhwc" and problem.groups > 1):
        raise NoPeer("PyTorch takes neither uneven padding nor groups outermost")
    transposing = (False, (0,) * len(problem.image))
    if isinstance(problem, ConvTransposeProblem):
        transposing = True, problem.output_padding
    window = problem.stride, problem.pad, problem.dilation, *transposing, problem.groups
    if problem.takes_bias:
        return "torch.convolution", lambda x, w, out, bias=None: torch.convolution(x, w, bias, *window)
    backward, name = torch.ops.aten.convolution_backward.default, "aten.convolution_backward"
    if problem.direction == "backward_data":
        return name, lambda dy, w, out: backward(dy, out, w, None, *window, (True, False, False))
    return name, lambda x, dy, out: backward(dy, x, out, None, *window, (False, True, False))


def _torch_product(torch: Any, problem: ConvProblem, tensors: Mapping[str, Any]) -> dict[str, Any]:
    first, second = (tensors[name] for name in problem.inputs)
    acc = _torch_call(torch, problem)[1](first, second, tensors["out"])
    if not problem.takes_bias:
        return {"acc": acc[0 if problem.direction == "backward_data" else 1]}
    return {"acc": acc + tensors["bias"].view(-1, *[1] * len(problem.image)) if problem.bias else acc}


PEERS = Peers(_torch_call, _torch_axes, _torch_product)
