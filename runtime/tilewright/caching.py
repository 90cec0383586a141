"""Keeps the runtime's caches bounded, and cheap to fill."""

import gc
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

CACHE_SIZE = 4096

Kept = TypeVar("Kept")

if TYPE_CHECKING:
    from functools import cached_property as cached_property  # noqa: TID251
else:

    class cached_property:
        """Python 3.11's own holds a lock, which a child that is forked meanwhile would wait on for ever."""

        def __init__(self, compute: Callable[[Any], Any]) -> None:
            self._compute, self._name, self.__doc__ = compute, compute.__name__, compute.__doc__

        def __get__(self, instance: Any, owner: type | None = None) -> Any:
            if instance is None:
                return self
            return instance.__dict__.setdefault(self._name, self._compute(instance))


def remember(cache: dict[Any, Kept], key: Hashable, value: Kept, size: int = CACHE_SIZE) -> Kept:
    """A cache that has `size` entries starts afresh, so that a hit needs no bookkeeping."""
    if len(cache) >= size:
        cache.clear()
    cache[key] = value
    return value


@contextmanager
def without_collection() -> Iterator[None]:
    """For making many small objects that hold no cycles, yet set off collections that take longer than the work."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
