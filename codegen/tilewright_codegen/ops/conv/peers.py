"""Convolution in PyTorch."""

from typing import Any

from tilewright import ConvProblem
from tilewright.ops.conv.call import ungrouped
from tilewright.problems import BUFFERS

from ..peers import Axes, NamedCall, NoPeer, Peers


def _torch_axes(problem: ConvProblem, name: str) -> Axes:
    operand = problem.operands[name]
    if len(operand.shape) == 1:
        return operand.shape, operand.strides
    tensor = next(tensor for tensor, buffer in BUFFERS[problem.direction].items() if buffer == name)
    return ungrouped(tensor, operand, "nchw")[:2]


def _torch_call(torch: Any, problem: ConvProblem) -> NamedCall:
    """An activation is left out, to the peer's advantage."""
    if problem.pad != problem.pad_end or (problem.layout == "gnhwc" and problem.groups > 1):
        raise NoPeer("PyTorch takes neither uneven padding nor groups outermost")
    window = problem.stride, problem.pad, problem.dilation, False, (0,) * len(problem.image), problem.groups
    if problem.direction == "forward":
        return "torch.convolution", lambda x, w, out, bias=None: torch.convolution(x, w, bias, *window)
    backward, name = torch.ops.aten.convolution_backward, "aten.convolution_backward"
    if problem.direction == "backward_data":
        return name, lambda dy, w, out: backward(dy, out, w, None, *window, (True, False, False))
    return name, lambda x, dy, out: backward(dy, x, out, None, *window, (False, True, False))


PEERS = Peers(_torch_call, _torch_axes)
