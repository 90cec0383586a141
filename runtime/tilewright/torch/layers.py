"""Enters a routing at each layer of a model, since methods such as `generate` and `decode` call layers directly.

PyTorch's own layers that multiply no matrices run outside the routing, which would double their host time.

A layer is entered where `Module.compile` enters it. Unlike a wrapper of `forward`, that is left out of copies, of
pickles and of TorchScript, and `forward` stays the user's to replace.
"""

import functools
from collections.abc import Iterable
from typing import Any

import torch
from torch.nn import Module
from torch.nn.modules.module import _global_forward_hooks, _global_forward_pre_hooks

_WITHOUT_PRODUCTS = {
    getattr(torch.nn, name)
    for name in (
        *(f"{kind}{rank}d" for kind in ("BatchNorm", "MaxPool", "AvgPool", "AdaptiveAvgPool") for rank in (1, 2, 3)),
        *("LayerNorm", "GroupNorm", "Embedding", "Dropout", "ReLU", "ReLU6", "LeakyReLU", "SiLU", "Hardswish"),
    )
}


def inner_layers(model: Module) -> list[Module]:
    layers = list(model.modules())
    if any(isinstance(each, torch.nn.DataParallel) for each in layers):  # its replicas would call the originals
        return []
    return layers[1:]


def enter_layers(layers: Iterable[Module], routing: Any) -> None:
    for layer in layers:
        if layer._compiled_call_impl is None or _routing_of(layer) is not None:
            # Not by `setattr`, which a compiled module passes on to the module inside it.
            vars(layer)["_compiled_call_impl"] = functools.partial(_call, routing, layer)


def restore_layers(layers: Iterable[Module], routing: Any) -> None:
    for layer in layers:
        if _routing_of(layer) is routing:
            del vars(layer)["_compiled_call_impl"]


def _routing_of(layer: Module) -> Any:
    entry = vars(layer).get("_compiled_call_impl")
    return entry.args[0] if isinstance(entry, functools.partial) and entry.func is _call else None


def _call(routing: Any, layer: Module, /, *arguments: Any, **keywords: Any) -> Any:
    depth = 0 if torch.compiler.is_compiling() else torch._C._len_torch_function_stack()
    is_inside = depth and isinstance(torch._C._get_function_stack_at(depth - 1), type(routing))
    if bool(is_inside) == _may_multiply(layer):
        return layer._call_impl(*arguments, **keywords)
    if not is_inside:
        with routing:
            return layer._call_impl(*arguments, **keywords)
    entered = torch._C._pop_torch_function_stack()
    try:
        return layer._call_impl(*arguments, **keywords)
    finally:
        torch._C._push_on_torch_function_stack(entered)


def _may_multiply(layer: Module) -> bool:
    """Whether the user's code runs inside the call. A parametrization changes the layer's class."""
    if type(layer) not in _WITHOUT_PRODUCTS or "forward" in layer.__dict__:
        return True
    return bool(layer._forward_hooks or layer._forward_pre_hooks or _global_forward_hooks or _global_forward_pre_hooks)
