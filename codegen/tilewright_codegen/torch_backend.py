"""The entry point of `torch.compile(model, backend="tilewright")`. It compiles kernels on demand."""

from functools import cache

from tilewright import Library
from tilewright.torch import Backend

from .library import on_demand


@cache
def _library(target: str | None) -> Library:
    return on_demand(targets=target)


backend = Backend(_library)
