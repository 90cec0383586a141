"""Runs one call of a PyTorch operator on a library, with a runner that is kept for calls that are alike."""

import operator
from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor

from ..arrays.base import ALIGNMENT_MASK
from ..caching import remember
from ..dtypes import IEEE
from ..library import Library
from ..settings import selection_key
from . import subnormals
from .aten import Replacement
from .libraries import runtime_of
from .precision import may_matter, with_precision
from .tensors import PLAIN_TYPES, Declined, Runner

_TENSORS_HAVE_NAMES = hasattr(Tensor, "has_names")  # before PyTorch 2.13


def run(
    library: Library,
    replacement: Replacement,
    arguments: tuple[Any, ...],
    keywords: dict[str, Any],
    is_enabled: bool = False,
    key_from_c: bytes | None = None,
) -> Any:
    """The operator's result or, as a string, the reason why the call stays with PyTorch."""
    key, precision = key_from_c or _key(replacement, arguments, keywords), IEEE
    if type(key) is str:
        return key
    if not is_enabled and arguments[0].dtype is torch.float64:
        return "only `enable` takes torch.float64"
    if is_enabled and replacement.precision and may_matter(library, arguments[0]):
        if key_from_c:
            remember(library.shortcuts, key, replacement.precision)  # this tells C to add the flag to its key too
        key = key, (precision := replacement.precision())
    try:
        runner = library.shortcuts.get(key)
        if runner is None:
            runner = remember(library.shortcuts, key, _prepare(library, replacement, arguments, keywords, precision))
        if type(runner) is str:
            return runner
        return runner(*arguments, **keywords) if keywords else runner(*arguments)
    except Exception as error:
        runtime, reason = runtime_of(library), str(error)
        if isinstance(error, Declined | runtime.UnservedError):  # the same will hold next time
            remember(library.shortcuts, key, reason)
        elif not isinstance(error, runtime.ArgumentError | runtime.ArgumentTypeError):
            raise
        return reason


def _key(replacement: Replacement, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Hashable:
    """Equal for calls that are alike. For a call that stays with PyTorch whatever its shapes, it is the reason."""
    parts: list[Hashable] = [replacement.prepare, selection_key(), *map(operator.call, replacement.settings)]
    values: tuple[Any, ...] = (*arguments, *keywords, *keywords.values()) if keywords else arguments
    for value in values:
        if type(value) in PLAIN_TYPES:
            if _TENSORS_HAVE_NAMES and value.has_names():
                return "a tensor has named axes"
            parts += value.dtype, value.shape, value.stride(), value.data_ptr() & ALIGNMENT_MASK, value.get_device()
        elif type(value) is list:
            parts.append(tuple(value))
        elif isinstance(value, Tensor):
            return subclass_reason(value)
        else:
            parts.append(value)
    return tuple(parts)


def subclass_reason(tensor: Tensor) -> str:
    return f"a tensor is of the subclass {type(tensor).__name__}, which may give the call another meaning"


def _prepare(
    library: Library, replacement: Replacement, arguments: tuple[Any, ...], keywords: dict[str, Any], precision: str
) -> Runner:
    first = arguments[0]
    # Asking the library would load the GPU's driver binding, which need not be installed.
    if first.is_cuda and not any(
        target.kind == ("hip" if torch.version.hip else "cuda") for target in library.manifest.targets.values()
    ):
        raise Declined(f"the library has no kernels for this GPU, only for {', '.join(library.targets)}")
    runner = replacement.prepare(with_precision(library, precision), *arguments, **keywords)
    if not subnormals.flushes(library, first):
        return runner
    if replacement.is_gradient:
        raise Declined(subnormals.REASON)
    return lambda *given, **named: subnormals.REASON if subnormals.in_backward_pass() else runner(*given, **named)
