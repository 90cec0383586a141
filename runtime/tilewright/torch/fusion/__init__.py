"""`torch.compile` with fusions. Importing Inductor takes seconds, so that waits for the first graph."""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch.fx import GraphModule

from ...library import Library
from .. import version
from ..libraries import DEFAULT, library_of
from .report import Decision, Report

__all__ = ["Backend", "Decision", "Report"]


class Backend:
    """What `torch.compile` takes as its `backend`.

    `default_library` gives the library where the options have none. It takes the target of a preview, or None.
    """

    __name__ = "tilewright"

    def __init__(self, default_library: Callable[[str | None], Library] = lambda _: library_of(DEFAULT)) -> None:
        self._default_library = default_library

    def __call__(
        self,
        module: GraphModule,
        inputs: Sequence[object],
        *,
        mode: str | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> Callable[..., Any]:
        if not version.CAN_REPLACE_KERNELS:
            raise version.too_old("the backend", version.OLDEST_FOR_KERNELS, "compile the model after `accelerate`")
        from .backend import compile_graph

        return compile_graph(module, inputs, {"mode": mode, **(options or {})}, self._default_library)

    def reset(self) -> None:
        """`torch.compiler.reset` calls this."""
        if trees := sys.modules.get("torch._inductor.cudagraph_trees"):
            trees.reset_cudagraph_trees()
