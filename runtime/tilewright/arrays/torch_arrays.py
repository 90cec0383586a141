"""PyTorch tensors, on the CPU, CUDA or ROCm."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch

from ..devices import HOST, Location
from ..devices.base import Scratch
from ..dtypes import ARRAY_NAMES, ITEMSIZE
from ..errors import ArgumentError, ArgumentTypeError
from ..problems import Operand
from .base import ALIGNMENT_MASK, Allocator, Description, Framework, address_alignment, element_type

_DTYPES = {name: getattr(torch, array_name) for name, array_name in ARRAY_NAMES.items()}
_is_grad_enabled = torch.is_grad_enabled


def location_of(tensor: Any) -> Location:
    return _gpu(tensor.device.index) if tensor.is_cuda else HOST


@cache
def _gpu(ordinal: int) -> Location:
    return Location("hip" if torch.version.hip else "cuda", ordinal)


@cache
def _gpu_scratch(ordinal: int) -> Scratch:
    device = torch.device("cuda", ordinal)

    def allocate(size: int) -> tuple[Any, int]:
        owner = torch.empty(size, dtype=torch.uint8, device=device)
        return owner, owner.data_ptr()

    return allocate


class TorchArrays(Framework):
    written = staticmethod(torch.autograd.graph.increment_version)

    def probe(self, array: Any) -> tuple[Hashable, int]:
        try:
            address = array.data_ptr()
            tracked = array.requires_grad and _is_grad_enabled()
            low_bits = address & ALIGNMENT_MASK if address else None
            return (array.dtype, array.shape, array.stride(), low_bits, array.device, array.is_neg(), tracked), address
        except RuntimeError:
            return "no memory", 0

    def address(self, array: Any) -> int:
        try:
            address: int = array.data_ptr()
        except RuntimeError:
            return 0
        return address

    def describe(self, name: str, array: Any) -> Description:
        if array.layout != torch.strided or array.is_nested:
            raise ArgumentTypeError(f"{name} is a sparse or nested tensor; pass a dense one")
        if not (array.is_cuda or array.is_cpu):
            raise ArgumentTypeError(f"{name} is a {array.device.type} tensor, which has no memory that kernels can use")
        if array.requires_grad and _is_grad_enabled():
            raise ArgumentError(
                f"{name} requires grad, and this call records no gradient; use tilewright.torch, or torch.no_grad()"
            )
        dtype, address = element_type(name, array.dtype), self.address(array)
        if not address and array.numel():
            raise ArgumentTypeError(
                f"{name} is a {type(array).__name__} without memory of its own, as masked tensors are"
            )
        place = location_of(array)
        operand = Operand(tuple(array.shape), array.stride(), dtype, address_alignment(address))
        return Description(operand, place, plain=not array.is_neg() and operand.align >= ITEMSIZE[dtype])

    def empty(self, like: Any, operand: Operand) -> Any:
        return self.allocator(operand)(like)[0]

    def allocator(self, operand: Operand) -> Allocator:
        shape, strides, dtype = operand.shape, operand.strides, _DTYPES[operand.dtype]

        def allocate(like: Any) -> tuple[Any, int]:
            array = like.new_empty_strided(shape, strides, dtype=dtype)
            return array, array.data_ptr()

        return allocate

    def plain_copy(self, array: Any) -> Any:
        return array.detach().resolve_neg().clone(memory_format=torch.contiguous_format)

    def current_stream(self, ordinal: int) -> int:
        # What PyTorch's own compiled code calls: torch.cuda.current_stream() takes longer than a launch.
        return int(torch._C._cuda_getCurrentRawStream(ordinal))

    @contextmanager
    def using(self, stream: int, place: Location) -> Iterator[None]:
        if place == HOST or stream == self.current_stream(place.ordinal):
            yield
            return
        ordinal = place.ordinal
        wrapped = torch.cuda.ExternalStream(stream, ordinal) if stream else torch.cuda.default_stream(ordinal)
        with torch.cuda.stream(wrapped):
            yield

    def scratch(self, place: Location) -> Scratch | None:
        return None if place == HOST else _gpu_scratch(place.ordinal)


FRAMEWORK = TorchArrays()
