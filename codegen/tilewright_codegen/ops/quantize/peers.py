"""The quantisation in PyTorch, as the steps that a model would write."""

from collections.abc import Mapping
from typing import Any

from tilewright import QuantizeProblem
from tilewright.dtypes import ARRAY_NAMES
from tilewright.ops.block_scales import SCALE_BLOCK
from tilewright.ops.quantize.problem import LEAST_MAGNITUDE

from ..peers import NamedCall, NoPeer, Peers


def _torch_call(_torch: Any, _problem: QuantizeProblem) -> NamedCall:
    raise NoPeer("PyTorch has no single call that quantises by blocks")


def _torch_product(torch: Any, problem: QuantizeProblem, tensors: Mapping[str, Any]) -> dict[str, Any]:
    blocks = torch.nn.functional.pad(tensors["x"].float(), (0, -problem.k % SCALE_BLOCK)).unflatten(
        1, (-1, SCALE_BLOCK)
    )
    largest = torch.finfo(getattr(torch, ARRAY_NAMES[problem.out_dtype])).max
    scales = blocks.abs().amax(2, keepdim=True).clamp(min=LEAST_MAGNITUDE) / largest
    tensors["scales"].copy_(scales[..., 0])
    return {"acc": (blocks / scales).flatten(1)[:, : problem.k]}


PEERS = Peers(_torch_call, lambda problem, name: problem.operands[name][:2], _torch_product)
