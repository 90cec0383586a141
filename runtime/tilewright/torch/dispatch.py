"""Puts kernels of ours in PyTorch's dispatcher, and finds the route that each call of them takes.

They stand where the CPU's and the GPU's own do, below autograd, autocast, tensor subclasses and every transform. So
all of those work as ever, and a call that arrives has plain memory.
"""

import itertools
import threading
import warnings
import weakref
from collections import Counter, deque
from collections.abc import Callable
from contextlib import ExitStack
from contextvars import ContextVar
from functools import partial
from typing import Any, ClassVar

import torch
from torch._C._dynamo import eval_frame

from ..library import Library
from . import boxed_kernels, compiled_calls, runners
from .aten import OUT_OF_REACH, REPLACEMENTS
from .compiled_calls import KernelParts
from .compiled_launches import CALLED_FROM_C

_running_node = torch._C._current_autograd_node
_BACKENDS = ("CPU", "CUDA") if torch.backends.cuda.is_built() else ("CPU",)  # ROCm's is called CUDA too


class Counts:
    """`taken` and `left` count calls by name. `reasons` says why the last call of each name in `left` was left."""

    def __init__(self) -> None:
        super().__init__()
        self.taken: Counter[str] = Counter()
        self.left: Counter[str] = Counter()
        self.reasons: dict[str, str] = {}

    def __repr__(self) -> str:
        return f"{type(self).__name__}(taken={dict(self.taken)}, left={dict(self.left)})"

    def count(self, name: str, reason: str | None) -> None:
        if reason is None:
            self.taken[name] += 1
        else:
            self.left[name] += 1
            self.reasons[name] = reason


#: A library, and what is told of each call: the operator's name, and None or the reason why it was left.
Route = tuple[Library, Callable[[str, str | None], None]]

#: A call takes the first route that there is: its thread's, the running autograd node's, or the process's last.
THREAD_ROUTE: ContextVar[Route | None] = ContextVar("route", default=None)
NODE_ROUTE = f"{__name__}.route"  # a key of the node's metadata
PROCESS_ROUTES: list[Route] = []


class Lease:
    """Our kernels are in the dispatcher while any lease lives."""

    _lock = threading.RLock()
    _count = 0
    _registered: ExitStack | None = None
    #: A thread may be waiting for the interpreter inside a kernel that is being removed, which would free it.
    _kept_alive: deque[list[Any]] = deque(maxlen=64)  # noqa: RUF012
    #: The numbers of the leases under which a thread or a node may have a route of its own.
    for_own_routes: ClassVar[set[int]] = set()
    _numbers = itertools.count()

    def __init__(self, *, for_process: bool = False) -> None:
        with Lease._lock:
            Lease._count += 1
            self.release = weakref.finalize(self, Lease._release, number := next(Lease._numbers))
            if not for_process:
                Lease.for_own_routes.add(number)
            if Lease._registered is None:
                Lease._registered, kernels = _register()
                Lease._kept_alive.append(kernels)

    @staticmethod
    def _release(number: int) -> None:
        with Lease._lock:
            Lease.for_own_routes.discard(number)
            Lease._count -= 1
            if not Lease._count and Lease._registered is not None:
                Lease._registered.close()
                Lease._registered = None


def _register() -> tuple[ExitStack, list[Any]]:
    """Gives what removes the kernels, and the kernels."""
    compiled, boxed = compiled_calls.load(), boxed_kernels.load()
    registry, kernels = torch.library.Library("aten", "IMPL"), []
    with ExitStack() as registered, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        registered.callback(registry._destroy)
        for operator, backend in itertools.product((*REPLACEMENTS, *OUT_OF_REACH), _BACKENDS):
            if not _has_kernel(f"aten::{operator}", backend):
                continue
            parts = _parts(operator, backend)
            kernel = compiled.kernel(parts) if compiled else _python_kernel(parts)
            register = partial(registry.impl, operator, kernel, backend, allow_override=True)
            if not boxed:
                register()
            elif remove := boxed.install(operator, backend, parts, register):
                registered.callback(remove)
            kernels.append(torch.library.get_kernel(f"aten::{operator}", backend))
        return registered.pop_all(), kernels


def _has_kernel(operator: str, backend: str) -> bool:
    exists = torch._C._dispatch_has_kernel(operator)
    return bool(exists and torch._C._dispatch_has_computed_kernel_for_dispatch_key(operator, backend))


def _parts(operator: str, backend: str) -> KernelParts:
    keys = torch.DispatchKeySet(getattr(torch.DispatchKey, backend))
    original = partial(torch.library.get_kernel(f"aten::{operator}", backend).call_boxed, keys)
    replacement, reason = REPLACEMENTS.get(operator), OUT_OF_REACH.get(operator)
    name = replacement.name if replacement else operator.partition(".")[0]
    run = runners.run

    def serve(arguments: tuple[Any, ...], keywords: dict[str, Any] | None = None) -> object:
        """Makes and counts a call, or gives None for one that PyTorch's own kernel is to make."""
        route = _own_route()
        is_enabled = route is None  # only `enable` takes f64, and follows PyTorch's flags for TF32
        if is_enabled and PROCESS_ROUTES:
            route = PROCESS_ROUTES[-1]
        if route is not None:
            library, report = route
            result = run(library, replacement, arguments, keywords or {}, is_enabled) if replacement else reason
            if type(result) is not str:
                report(name, None)
                return result
            report(name, result)
        return None

    def run_for_c(
        library: Library, key: bytes | None, arguments: tuple[Any, ...], keywords: dict[str, Any] | None = None
    ) -> object:
        return run(library, REPLACEMENTS[operator], arguments, keywords or {}, True, key)

    precision = replacement.precision if replacement else None
    hidden: list[Callable[..., Any] | None] = [serve, run_for_c, _own_route, precision, *CALLED_FROM_C]
    for function in filter(None, hidden):
        hide_from_compiler(function)
    head = name, replacement, replacement.settings if replacement else (), precision
    routes = PROCESS_ROUTES, Lease.for_own_routes, _own_route
    return KernelParts(*head, *routes, reason or run_for_c, original, serve)


def _python_kernel(parts: KernelParts) -> Callable[..., object]:
    serve, original = parts.serve_in_python, parts.original

    def kernel(*arguments: Any, **keywords: Any) -> object:
        result = serve(arguments, keywords)
        return original(*arguments, **keywords) if result is None else result

    hide_from_compiler(kernel)
    return kernel


def _own_route() -> Route | None:
    route = THREAD_ROUTE.get()
    if route is None and (node := _running_node()) is not None:
        route = node.metadata.get(NODE_ROUTE)
    return route


def hide_from_compiler(function: Callable[..., Any]) -> None:
    """Inside `torch.compile`, eager code would have this function compiled. Unlike `disable`, this costs no time."""
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))
