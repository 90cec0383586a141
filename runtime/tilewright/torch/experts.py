"""The implementation named `tilewright` in transformers' `ExpertsInterface`: a whole layer in one call."""

import ctypes
import importlib.abc
import importlib.machinery
import sys
import warnings
import weakref
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from ..errors import TilewrightWarning
from ..library import Library
from .dispatch import PROCESS_ROUTES
from .expert_gates import Gate, gate_of, numbers_of
from .libraries import DEFAULT, handle_of, library_of, runtime_of
from .operators import NAMESPACE, is_watched
from .routing import Routing
from .tensors import FLOATS, PLAIN_TYPES

_MODULE = "transformers.integrations.moe"
_NAME = "experts"  # under which calls are counted
_GRADIENT = "a gradient is wanted, so its two products are separate calls of _grouped_mm"

#: For each layer, what its gate was recognised from, and the gate.
_gates: weakref.WeakKeyDictionary[Any, tuple[Any, Gate | None]] = weakref.WeakKeyDictionary()
#: A routing is slow to make, so a layer that runs in steps keeps its own.
_routings: weakref.WeakKeyDictionary[Any, Routing] = weakref.WeakKeyDictionary()


def experts_forward(layer: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
    """What one call cannot do runs as under transformers' `grouped_mm`, with the two products on the library."""
    inputs = hidden_states, top_k_index, top_k_weights
    if torch.compiler.is_compiling():
        return _traced(layer, *inputs)
    library, count = _route()
    parameters = _parameters(layer)
    reason = _obstacle(layer, (*inputs, *parameters)) or _gate(layer)
    if isinstance(reason, Gate):
        arguments = *_converted(*inputs, parameters[0].dtype), *parameters, layer.is_transposed
        try:
            call: Callable[..., Tensor] = _operator if is_watched() else _run
            result = call(*arguments, *_flattened(reason), handle_of(library))
        except runtime_of(library).UnservedError as error:
            reason = str(error)
        else:
            if count:
                count(_NAME, None)
            return result.to(hidden_states.dtype)
    if count:
        count(_NAME, reason)
        return _in_steps(layer, *inputs)
    if reason != _GRADIENT:
        warnings.warn(f"{type(layer).__name__} runs in several steps: {reason}", TilewrightWarning, stacklevel=1)
    if layer not in _routings or _routings[layer].library is not library:
        _routings[layer] = Routing(library)
    with _routings[layer]:
        return _in_steps(layer, *inputs)


def _route() -> tuple[Library, Callable[[str, str | None], None] | None]:
    """The library of `accelerate` or `enable`, with what counts its calls; else the default one."""
    for mode in reversed(torch.overrides._get_current_function_mode_stack()):
        if isinstance(mode, Routing):
            return mode.library, mode.count
    return PROCESS_ROUTES[-1] if PROCESS_ROUTES else (library_of(DEFAULT), None)


def _in_steps(*arguments: Any) -> Tensor:
    return sys.modules[_MODULE].grouped_mm_experts_forward(*arguments)


def _parameters(layer: Any) -> tuple[Any, ...]:
    """Both matrices, and both biases or None."""
    names = "gate_up_proj" if layer.has_gate else "up_proj", "down_proj"
    biases = (getattr(layer, f"{name}_bias") if layer.has_bias else None for name in names)
    return getattr(layer, names[0]), getattr(layer, names[1]), *biases


def _obstacle(layer: Any, tensors: Sequence[Any]) -> str | None:
    given = [each for each in tensors if each is not None]
    if getattr(layer, "has_post_expert_norm", False):
        return "it has a norm after each expert"
    if any(type(each) not in PLAIN_TYPES or not (each.is_cpu or each.is_cuda) for each in given):
        return "a tensor is not a plain one on a CPU or GPU"
    if given[3].dtype not in FLOATS or any(each.dtype != given[3].dtype for each in given[4:]):
        return "its parameters are not all float32, all float16 or all bfloat16"
    if torch.is_grad_enabled() and any(each.requires_grad for each in given):
        return _GRADIENT
    return None


def _gate(layer: Any) -> Gate | str:
    if torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0:
        return _GRADIENT
    signs = getattr(layer, "act_fn", None), numbers_of(layer)
    if _gates.get(layer, (None,))[0] != signs:
        with torch.utils._python_dispatch._disable_current_modes():
            _gates[layer] = signs, gate_of(layer, _parameters(layer)[0].shape[2 if layer.is_transposed else 1])
    return _gates[layer][1] or "the library has no formula for its gate"


def _converted(x: Tensor, ids: Tensor, weights: Tensor, dtype: Any) -> tuple[Tensor, Tensor, Tensor]:
    """Under autocast, x need not have the parameters' type."""
    return x.to(dtype), ids, weights if weights.dtype == dtype else weights.float()


def _flattened(gate: Gate) -> tuple[Any, ...]:
    return gate.epilogue, gate.gating, " ".join(gate.names), gate.values


def _run(
    x: Tensor,
    ids: Tensor,
    weights: Tensor,
    gate_up: Tensor,
    down: Tensor,
    bias: Tensor | None,
    down_bias: Tensor | None,
    is_transposed: bool,
    epilogue: str,
    gating: str,
    names: str,
    values: Sequence[float],
    library: int,
) -> Tensor:
    matrices = (gate_up, down) if is_transposed else (gate_up.mT, down.mT)
    formula: dict[str, Any] = {"epilogue": epilogue, "operands": dict(zip(names.split(), values, strict=True))}
    with torch.no_grad():
        return library_of(library).experts(
            x, ids, weights, *matrices, bias=bias, down_bias=down_bias, gating=gating, **formula
        )


_operator = torch.library.custom_op(f"{NAMESPACE}::experts", _run, mutates_args=())
_operator.register_fake(lambda x, *_: x.new_empty(x.shape))


def _traced(layer: Any, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
    parameters = _parameters(layer)
    settings = None if _obstacle(layer, (x, ids, weights, *parameters)) else _served_settings(id(layer))
    if not settings:
        return _in_steps(layer, x, ids, weights)
    inputs = _converted(x, ids, weights, parameters[0].dtype)
    return _operator(*inputs, *parameters, layer.is_transposed, *settings).to(x.dtype)


def _served_settings(identity: int) -> tuple[Any, ...] | None:
    """Runs while a graph is traced, and tries one token, since the graph cannot turn back from an unserved call."""
    layer = ctypes.cast(identity, ctypes.py_object).value
    gate, library, parameters = _gate(layer), _route()[0], _parameters(layer)
    if not isinstance(gate, Gate):
        return None
    settings, down = (*_flattened(gate), handle_of(library)), parameters[1]
    x, ids = down.new_zeros(1, down.shape[2 if layer.is_transposed else 1]), down.new_zeros(1, 1, dtype=torch.int64)
    try:
        _run(x, ids, ids.float(), *parameters, layer.is_transposed, *settings)  # type: ignore[call-arg]
    except runtime_of(library).UnservedError:
        return None
    return settings


torch.compiler.assume_constant_result(_served_settings)


class _OnImport(importlib.abc.MetaPathFinder):
    """Importing transformers takes seconds, so the name is registered only once something else has done that."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        if name != _MODULE:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec: Any = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def exec_module(module: ModuleType) -> None:
                execute(module)
                _register(module)

            spec.loader.exec_module = exec_module
        return spec  # type: ignore[no-any-return]


def _register(module: ModuleType) -> None:
    if hasattr(module, "ExpertsInterface"):
        module.ExpertsInterface.register(NAMESPACE, experts_forward)


if _MODULE in sys.modules:
    _register(sys.modules[_MODULE])
else:
    sys.meta_path.insert(0, _OnImport())
