"""Repeats a routed call of plain inference without the layers that made it: one allocation, and its launches.

The first call goes the whole way, and is watched. If all that it did was one call of the library, on the arguments'
own memory and into a new result, then so does every call whose arguments lie the same way.
"""

from collections.abc import Callable, Hashable, Sequence
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from ..arrays.torch_arrays import FRAMEWORK
from ..caching import remember
from ..launch.bound import WITNESS, Call
from ..library import Library
from ..manifest.launches import OUT_SLOT
from ..settings import steering_key
from .operators import PLAIN_TYPES, is_recorded

#: Takes one of the call's tensors, and the addresses of them all.
Shortcut = Callable[[Tensor, list[int]], Tensor]

_probe = FRAMEWORK.probe


def call(library: Library, function: Callable[..., Any], arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
    """`function(library, arguments, keywords)`, whose result must depend on nothing but these."""
    if is_recorded() or _is_altered():
        return function(library, arguments, keywords)
    values = (*arguments, *keywords.values()) if keywords else arguments
    parts: list[Hashable] = [function, steering_key(), *keywords]
    addresses = []
    for value in values:
        if type(value) in PLAIN_TYPES:
            value, address = _probe(value)
            addresses.append(address)
        parts.append(value)
    key, shortcuts = tuple(parts), library.shortcuts
    try:
        shortcut = shortcuts.get(key)
    except TypeError:  # a list among the arguments
        return function(library, arguments, keywords)
    if shortcut:
        return shortcut(arguments[0], addresses)

    calls: list[tuple[Call, tuple[int, ...]]] = []
    token = WITNESS.set(calls)
    try:
        result = function(library, arguments, keywords)
    finally:
        WITNESS.reset(token)
    if len(calls) == 1 and all(type(value) in PLAIN_TYPES or _is_constant(value) for value in values):
        shortcut = _shortcut(*calls[0], addresses, result)
        if shortcut:
            remember(shortcuts, key, shortcut)
    return result


def _is_altered() -> bool:
    """Whether autocast, forward-mode derivatives or a checkpoint have a say in what a call does."""
    return bool(
        torch._C._is_any_autocast_enabled()
        or forward_ad._current_level >= 0
        or torch._C._autograd._top_saved_tensors_default_hooks(True)
    )


def _is_constant(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_constant, value))
    return value is None or type(value) in (int, float, str)


def _shortcut(bound: Call, used: tuple[int, ...], given: list[int], result: Tensor) -> Shortcut | None:
    """Each address that the call `used` must be that of exactly one tensor, and each tensor's must be used."""
    known = [*given, result.data_ptr(), 0]
    if len(set(known)) < len(known) or set(used) != set(known) or used[OUT_SLOT] != known[-2]:
        return None
    pick = itemgetter(*map(known.index, used))
    shape, strides, dtype, launch = tuple(result.shape), result.stride(), result.dtype, bound.launch

    def repeat(like: Tensor, addresses: list[int]) -> Tensor:
        out = like.new_empty_strided(shape, strides, dtype=dtype)
        addresses += out.data_ptr(), 0
        launch(pick(addresses))
        return out

    return repeat
