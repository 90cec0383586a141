"""Weighs a fusion: the library's estimate of its call, against an estimate of what Inductor would run in its place."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

from ...arrays.base import address_alignment
from ...arrays.torch_arrays import location_of
from ...errors import ArgumentError, ArgumentTypeError
from ...library import Library
from ...operand import FULL_ALIGNMENT, Operand
from ...ops.binding import Binding, CallOptions
from ...ops.weight_call import has_weights, weight_call
from ...select.selector import Choice
from ..fused import FusedCall, type_name
from ..libraries import runtime_of
from ..tensors import Declined
from .candidates import Candidate, laid_out
from .graphs import Source, fake, hint

#: For a library that was built before manifests had these rates.
_USUAL_PEER = {"cpu": {"start_us": 1.0, "bytes_a_us": 8e3}, "gpu": {"start_us": 1.5, "bytes_a_us": 2e6}}


class Estimate(NamedTuple):
    choice: Choice
    time_us: float
    #: What PyTorch's own library would take for a problem that our kernel runs in this time.
    peer_us: float


class Verdict(NamedTuple):
    choice: Choice
    ours_us: float
    theirs_us: float

    @property
    def gain_us(self) -> float:
        return self.theirs_us - self.ours_us

    @property
    def is_recorded(self) -> bool:
        """Whether the library was built for this very problem, as from a log in which it was fused."""
        return self.choice.reason == "shipped"


class _Binder(Library):
    """Reads a call on fake tensors as a library would, and gives its binding in place of a result."""

    def __init__(self) -> None:
        self._dispatch = self._bind  # type: ignore[assignment]

    @staticmethod
    def _bind(options: CallOptions, arrays: Sequence[Tensor], out: Tensor, *_: Any) -> Binding:
        if has_weights(options, inputs := dict(zip(options.names, arrays, strict=True))):
            options, arrays = weight_call(options, inputs)
        return options.bind(dict(zip((*options.names, "out"), map(_operand, (*arrays, out)), strict=True)))


def _operand(tensor: Tensor) -> Operand:
    align = address_alignment(FULL_ALIGNMENT + hint(tensor.storage_offset()) * tensor.itemsize)
    return Operand(tuple(map(hint, tensor.shape)), tuple(map(hint, tensor.stride())), type_name(tensor), align)


class CostModel:
    """With a `target`, every tensor is taken to be on it."""

    def __init__(self, library: Library, target: str | None) -> None:
        self._library, self._target = library, target
        self._estimates: dict[tuple[str, str], Estimate | str] = {}

    def weigh(self, candidate: Candidate, *, is_ours: bool) -> Verdict:
        """Raises `Declined` if the library does not serve it. Products that are ours run on the library either way."""
        ours = self._estimate(candidate.call, candidate.tensors)
        try:
            alone = [self._estimate(*each) for each in candidate.alone] or [ours]
        except Declined:  # a library that was cut down to a workload need not have the plain products
            alone = [ours]
        target = ours.choice.instance.target
        peer, products_us = self._peer(target), sum(each.time_us if is_ours else each.peer_us for each in alone)
        if len(alone) > 1 and self._library.manifest.targets[target].kind == "cpu":
            # A small weight is priced as if it stayed in the cache between calls. In a model, none does.
            products_us = max(products_us, ours.time_us + (len(alone) - 1) * peer["start_us"])
        rest_us = candidate.launches_saved * peer["start_us"] + candidate.bytes_saved / peer["bytes_a_us"]
        return Verdict(ours.choice, ours.time_us, products_us + rest_us)

    def _peer(self, target: str) -> dict[str, float]:
        info = self._library.manifest.targets[target]
        return _USUAL_PEER["cpu" if info.kind == "cpu" else "gpu"] | dict(getattr(info, "peer", None) or {})

    def _estimate(self, call: FusedCall, sources: Sequence[Source]) -> Estimate:
        tensors, binder = laid_out(call, sources), _Binder()
        try:
            inputs, keywords = call.arguments(binder, tensors)
            binding: Binding = getattr(binder, call.method)(*inputs, out=call.allocate(tensors), **keywords)
        except (ArgumentError, ArgumentTypeError) as error:
            raise Declined(str(error)) from None
        key = str(binding.problem), str(fake(sources[0]).device)
        if key not in self._estimates:
            self._estimates[key] = self._chosen(key[0], tensors[0])
        if isinstance(found := self._estimates[key], str):
            raise Declined(found)
        count = math.prod(length for length, _ in binding.loops)
        return Estimate(found.choice, count * found.time_us, count * found.peer_us)

    def _chosen(self, line: str, like: Tensor) -> Estimate | str:
        runtime = runtime_of(self._library)
        try:
            choice = self._library.choose(line, self._target or self._target_of(like))
        except (runtime.UnservedError, runtime.ArgumentError, runtime.DeviceError) as error:
            return str(error)
        return Estimate(choice, choice.solution.estimate_us, choice.solution.estimate_us * self._speed(choice))

    def _speed(self, choice: Choice) -> float:
        """That of the chosen kernel, as a share of the vendor's library's."""
        peer, family, problem = self._peer(choice.instance.target), choice.instance.kernel, choice.query.problem
        batch, m, _, k = problem.gemm_sizes
        is_thin = batch == 1 and m <= peer.get("thin_rows", 0) and k >= peer.get("thin_depth", 0)
        kinds = [f"{family}_thin"] * is_thin + [f"{family}_{problem.dtype}", family]
        return next((peer[kind] for kind in kinds if kind in peer), 1.0)

    def _target_of(self, tensor: Tensor) -> str:
        if tensor.is_meta:
            raise Declined("its tensors are on the meta device, which only a preview takes")
        return self._library.sites.for_arrays(location_of(tensor), None)[0].target
