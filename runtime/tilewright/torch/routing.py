"""Routes the matrix products and convolutions of one model, or one block of code, through a library.

A function mode sees each of PyTorch's functions by name, and calls it with this thread's route set. The kernels in the
dispatcher do the rest, as under `enable`.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.overrides import TorchFunctionMode

from ..errors import ArgumentError, ArgumentTypeError
from ..library import Library
from . import version
from .dispatch import THREAD_ROUTE, Counts, Lease, hide_from_compiler
from .gradients import nodes_of, route_gradients
from .layers import enter_layers, inner_layers, restore_layers
from .libraries import handle_of, library_of, runtime_of
from .runners import subclass_reason
from .tensors import PLAIN_TYPES
from .tracing import TRACED_NAMES, traced

_ROUTED = {*TRACED_NAMES, "_int_mm", "_scaled_mm", "_grouped_mm"}
# These are counted too, so that the counts show all that was left.
_NOT_ROUTED = {
    *("scaled_dot_product_attention", "multi_head_attention_forward", "einsum", "tensordot", "bilinear", "convolution"),
    *("lstm", "gru", "rnn_tanh", "rnn_relu"),
    *("lstm_cell", "gru_cell", "addmm_", "baddbmm_", "addbmm", "mv", "addmv", "multi_dot"),
    *("_scaled_grouped_mm", "_scaled_mm_v2", "_weight_int8pack_mm", "_weight_int4pack_mm"),
}
_NAMES = {
    getattr(home, name): name
    for home in (torch, Tensor, torch.nn.functional, torch.linalg)
    for name in (*_ROUTED, *_NOT_ROUTED)
    if hasattr(home, name)
} | {Tensor.__matmul__: "matmul"}


class Routing(Counts, TorchFunctionMode):  # type: ignore[misc]
    """While entered, this thread's products run on a library. Calls are counted by the names of PyTorch's functions."""

    def __init__(self, library: Library) -> None:
        super().__init__()
        self._handle = handle_of(library)
        self._models: list[tuple[torch.nn.Module, Any]] = []
        self._layers: list[torch.nn.Module] = []
        self._lease: Lease | None = None

    @property
    def library(self) -> Library:
        return library_of(self._handle)

    def attach(self, model: torch.nn.Module) -> None:
        """Enters this routing around every call of the model, or of one of its layers."""
        self._models.append((model, vars(model).get("forward")))
        model.forward = functools.update_wrapper(functools.partial(self._call, model.forward), model.forward)
        layers = inner_layers(model)
        self._layers += layers
        enter_layers(layers, self)

    def remove(self) -> None:
        """Gives the attached models back to PyTorch."""
        while self._models:
            model, own_forward = self._models.pop()
            del model.forward
            if own_forward:
                model.forward = own_forward
        restore_layers(self._layers, self)
        self._layers, self._lease = [], None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_lease": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update({"_layers": [], "_lease": None} | state)  # an older pickle has neither
        enter_layers(self._layers, self)

    def __torch_function__(
        self, function: Any, types: Any, arguments: tuple[Any, ...] = (), keywords: dict[str, Any] | None = None
    ) -> Any:
        name = _NAMES.get(function)
        if name is None:
            return function(*arguments, **keywords) if keywords else function(*arguments)
        keywords = keywords or {}
        if not torch.compiler.is_compiling():
            return self._run(name, function, arguments, keywords)
        # A graph that read the counts would be compiled again at each call.
        result = None
        if name in TRACED_NAMES and not _obstacle(name, arguments, keywords):
            try:
                result = traced(name, library_of(self._handle), arguments, keywords)
            except (ArgumentError, ArgumentTypeError):
                result = None
        return function(*arguments, **keywords) if result is None else result

    def _run(self, name: str, function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if THREAD_ROUTE.get():  # a routing further in has this call
            return function(*arguments, **keywords)
        reason = _obstacle(name, arguments, keywords) or _transform()
        if reason:
            self.count(name, reason)
            return function(*arguments, **keywords)
        if not version.CAN_REPLACE_KERNELS:
            return self._run_as_operator(name, function, arguments, keywords)
        library, lease = library_of(self._handle), self._lease or Lease()
        self._lease = lease
        reasons: list[str | None] = []
        token = THREAD_ROUTE.set((library, lambda _, reason: reasons.append(reason)))
        try:
            result = function(*arguments, **keywords)
        finally:
            THREAD_ROUTE.reset(token)
        reason = next(filter(None, reasons), None) if reasons else "PyTorch needed none of its matrix kernels"
        self.count(name, reason)
        if reason is None and result.requires_grad:
            report = functools.partial(self._count_gradient, lease, name)
            route_gradients([result], nodes_of((*arguments, *keywords.values())), (library, report))
        return result

    def _run_as_operator(self, name: str, function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """For a PyTorch whose dispatcher cannot be entered: the call becomes what it does in a traced graph."""
        library, result, reason = library_of(self._handle), None, "this form of call is taken only from PyTorch 2.9 on"
        runtime = runtime_of(library)
        try:
            result = traced(name, library, arguments, keywords) if name in TRACED_NAMES else None
        except (ArgumentError, ArgumentTypeError, runtime.ArgumentError, runtime.ArgumentTypeError) as error:
            reason = str(error)
        self.count(name, reason if result is None else None)
        return function(*arguments, **keywords) if result is None else result

    def _count_gradient(self, lease: Lease, name: str, operator: str, reason: str | None) -> None:
        """Counts only what was left. The graph holds the lease through this, and may outlive the routing."""
        if reason:
            self.count(f"{name}_backward", reason)

    def _call(self, forward: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        with self:
            return forward(*arguments, **keywords)


hide_from_compiler(Routing._run)


def _obstacle(name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> str | None:
    if name not in _ROUTED:
        return "this function is routed only under `enable`, if at all"
    if keywords.get("out") is not None:
        return "a call with `out` is routed only under `enable`"
    for value in (*arguments, *keywords.values()):
        if type(value) in PLAIN_TYPES:
            if value.layout != torch.strided or value.is_nested or not (value.is_cuda or value.is_cpu):
                return "an operand is not a dense tensor on a CPU or GPU"
        elif isinstance(value, Tensor):
            return subclass_reason(value)
    return None


def _transform() -> str | None:
    if torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0:
        return "it is inside a transform of torch.func, which only `enable` follows"
    if torch._C._autograd._top_saved_tensors_default_hooks(True):
        return "it may be inside a checkpoint, whose second run only `enable` follows"
    return None


def accelerate(model: torch.nn.Module, library: Library) -> Routing:
    """Changes `model`, in place, to run its products and convolutions, and their gradients, on the library.

    A call that the library does not serve stays with PyTorch. The result counts both kinds, and can undo the change.
    """
    if not isinstance(model, torch.nn.Module):
        raise ArgumentTypeError(f"accelerate takes a torch.nn.Module, not {type(model).__name__}")
    routing = Routing(library)
    routing.attach(model)
    return routing
