"""What the replacements of PyTorch's kernels share: which tensors they take, and how they make a result."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

PLAIN_TYPES = (Tensor, torch.nn.Parameter)  # PyTorch 2.8 cannot trace a search in a set of types
FLOATS = (torch.float32, torch.float16, torch.bfloat16)
GEMM_FLOATS = (torch.float64, *FLOATS)

#: Takes an operator's arguments and gives its result. It serves every call whose arguments lie as the first one's did.
Runner = Callable[..., Any]


class DirectRunner(NamedTuple):
    """A runner that only launches a `Repeated` into a tensor. C can run it, and reads its members in this order."""

    state: list[object]
    #: Where the two inputs, and any further one, stand among the operator's arguments.
    places: tuple[int, ...]
    #: Without it, the result is the keyword `out`.
    allocate: Callable[[], Tensor] | None

    def __call__(self, *arguments: Tensor, out: Tensor | None = None, **_: object) -> Tensor:
        first, second, *further = [arguments[place] for place in self.places]
        result = self.allocate() if self.allocate else out
        cast(Runner, self.state[self.allocate is None])(first, second, result, *further)
        return result


class Declined(Exception):
    """A call stays with PyTorch. The text is the reason."""


def check_floats(*tensors: Tensor | None, types: Sequence[torch.dtype] = FLOATS) -> None:
    given = [tensor for tensor in tensors if tensor is not None]
    for tensor in given:
        if tensor.dtype not in types:
            *others, last = (str(each).removeprefix("torch.") for each in types)
            raise Declined(f"the library takes {', '.join(others)} and {last} here, not {tensor.dtype}")
        if (tensor.dtype, tensor.device) != (given[0].dtype, given[0].device):
            raise Declined("the tensors differ in type or device")


def dense_strides(shape: Sequence[int], memory_format: Any = torch.contiguous_format) -> tuple[int, ...]:
    return tuple(torch.empty(shape, device="meta", memory_format=memory_format).stride())


def allocator(shape: Sequence[int], strides: Sequence[int], dtype: Any, device: Any) -> Callable[[], Tensor]:
    """Allocates as PyTorch's compiled code does, round the dispatcher. On a GPU that way cannot name the device."""
    guards, layout = torch._C._dynamo.guards, (tuple(shape), tuple(strides))
    if device.type == "cpu":
        return partial(guards._empty_strided_cpu, *layout, dtype)
    if torch.cuda.device_count() == 1:
        return partial(guards._empty_strided_cuda, *layout, dtype)
    return partial(torch.empty_strided, *layout, dtype=dtype, device=device)
