"""Operands of any size on a device, for timing and for checks on a sample of the output.

Data repeats with a long period, so it is uploaded once for all problems, and the host knows every element of it.
"""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from tilewright import Plan, Problem
from tilewright.devices import HOST, Device
from tilewright.dtypes import ITEMSIZE, numpy_dtype
from tilewright.problems import FULL_ALIGNMENT, Operand

from ...ops import lowering_of
from ...ops.definition import Array, Picks, Tensor, element_offsets
from .. import memory
from ..opening import Source, opened
from .reference import sampled_elements
from .tensors import poison, role_of, values_for
from .tolerance import Expected, Verdict, exact_fault, expected_of, has_exact_sums

#: The input elements that a sampled check reads, which take about 20 ms.
SAMPLE_READS = 1 << 20
_SPACING = 256


@dataclass(frozen=True)
class _Store:
    address: int
    count: int


class Stage:
    """Holds one stretch of data for each role and type, and one for outputs. They grow as problems need."""

    def __init__(self, device: Device, *, integers: bool = False) -> None:
        self.device = device
        self.integers = integers
        self._stores: dict[tuple[str, str], _Store] = {}
        self._workspaces: dict[int, int] = {}
        self._chosen: list[int] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type is None:
            self._free_workspaces()
            while self._stores:
                self.device.free(self._stores.popitem()[1].address, memory.STREAM)

    def workspace(self, size: int) -> tuple[Self, int]:
        """Memory that lasts until the next problem is placed, so that a captured graph may hold its address."""
        capacity = 1 << size.bit_length()
        if capacity not in self._workspaces:
            self._workspaces[capacity] = self.device.allocate(capacity, memory.STREAM)
        return self, self._workspaces[capacity]

    def _free_workspaces(self) -> None:
        while self._workspaces:
            self.device.free(self._workspaces.popitem()[1], memory.STREAM)
        while self._chosen:
            self.device.free(self._chosen.pop(), memory.STREAM)

    def place(self, problem: Problem, sets: int = 1) -> "Staged":
        """Lays out sets of operands that share no byte, but for the operation's chosen arrays.

        They last until the next call.
        """
        self._free_workspaces()
        ends: dict[tuple[str, str], int] = {}
        origins: list[dict[str, int]] = [{} for _ in range(sets)]
        arrays = lowering_of(problem.op).definition.chosen_arrays(problem, self.integers, 0)
        chosen = {name: _laid_out(problem.operands[name], values) for name, values in arrays.items()}
        drawn = {name: operand for name, operand in problem.operands.items() if name not in chosen}
        for name, operand in drawn.items():
            key, size = _store_key(problem, name), ITEMSIZE[operand.dtype]
            low, high = operand.span()
            # Vectors lie as an allocator would give them.
            offset = operand.align % FULL_ALIGNMENT if len(operand.shape) > 1 else 0
            first = ends.get(key, 0) - low
            first += -first % _SPACING + offset
            step = high - low + -(high - low) % _SPACING
            for index, each in enumerate(origins):
                each[name] = (first + index * step) // size
            ends[key] = first + (sets - 1) * step + high
        for key, end in ends.items():
            self._reserve(key, end // ITEMSIZE[key[1]])
        bases = {name: self._stores[_store_key(problem, name)].address for name in drawn}
        for name, tensor in chosen.items():
            self._chosen.append(self.device.allocate(max(tensor.values.nbytes, 1), memory.STREAM))
            bases[name] = self._chosen[-1]
            memory.upload(self.device, bases[name], tensor.values)
            for each in origins:
                each[name] = tensor.origin
        return Staged(self, problem, bases, origins, chosen)

    def _reserve(self, key: tuple[str, str], count: int) -> None:
        (role, dtype), old = key, self._stores.get(key)
        if old and old.count >= count:
            return
        if old:
            self.device.free(self._stores.pop(key).address, memory.STREAM)
            count = max(count, min(2 * old.count, 1 << 28))
        store = self._stores[key] = _Store(self.device.allocate(max(count, 1) * ITEMSIZE[dtype], memory.STREAM), count)
        values = values_for("addend" if role == "out" else role, dtype, self.integers)
        memory.fill(self.device, store.address, count, values)


@functools.cache
def stage_for(source: Source, target: str, integers: bool = False) -> Stage:
    return Stage(opened(source).sites.device(target), integers=integers)


def _laid_out(operand: Operand, values: Array) -> Tensor:
    (low, high), size = operand.span(), ITEMSIZE[operand.dtype]
    origin = -low + low % _SPACING + operand.align % FULL_ALIGNMENT
    image = np.zeros((origin + high) // size, numpy_dtype(operand.dtype))
    operand.host_view(image.ctypes.data + origin)[...] = values
    return Tensor(operand, image, origin // size)


def _poisoned(dtype: str) -> Array:
    return np.repeat(poison(dtype), 1 << 16)


def _store_key(problem: Problem, name: str) -> tuple[str, str]:
    is_written = name in ("out", *problem.further_outputs)
    return "out" if is_written else role_of(name, problem.weight), problem.operands[name].dtype


class Staged:
    """One problem's operands on a stage. `sets` gives the addresses of each set."""

    def __init__(
        self,
        stage: Stage,
        problem: Problem,
        bases: Mapping[str, int],
        origins: list[dict[str, int]],
        chosen: Mapping[str, Tensor],
    ) -> None:
        self.problem = problem
        self._chosen = chosen
        self.device = stage.device
        self._stage = stage
        self._origins = origins[0]
        sizes = {name: ITEMSIZE[operand.dtype] for name, operand in problem.operands.items()}
        self.sets = [{name: bases[name] + origin * sizes[name] for name, origin in each.items()} for each in origins]
        self._expected: dict[int, Expected] = {}

    def launch(self, plan: Plan, index: int = 0, stream: int = memory.STREAM) -> None:
        """On a GPU, a plan's first launch must not be captured: it sets the workspace aside, as a framework would."""
        plan.launch(self.sets[index], stream, None if plan.device.place == HOST else self._stage.workspace)

    def check(self, plan: Plan, reads: int = SAMPLE_READS) -> Verdict:
        """Runs the plan on the first set, and compares as many outputs as `reads` input elements can give."""
        device, out = self.device, self.problem.operands["out"]
        low, high = out.span()
        size = ITEMSIZE[out.dtype]
        before, expected = self._old_out(), self.expected(reads)
        memory.fill(device, self.sets[0]["out"] + low, (high - low) // size, before)
        for name in expected.further:
            (low, high), dtype = self.problem.operands[name].span(), self.problem.operands[name].dtype
            memory.fill(device, self.sets[0][name] + low, (high - low) // ITEMSIZE[dtype], _poisoned(dtype))
        self.launch(plan)
        for name, (picks, wanted) in expected.further.items():
            if fault := exact_fault(name, self._read(name, picks, wanted), picks, wanted):
                return Verdict(fault=fault)
        result = self._read("out", expected.picks, before)
        return expected.judge(result, has_exact_sums(plan))

    def expected(self, reads: int = SAMPLE_READS) -> Expected:
        """What `check` compares with. It is worked out once."""
        if reads not in self._expected:
            out = self.problem.operands["out"]
            old_out = Tensor(out, self._old_out(), -out.span()[0] // ITEMSIZE[out.dtype])
            self._expected[reads] = self._expect(old_out, reads)
        return self._expected[reads]

    def _old_out(self) -> Array:
        dtype = self.problem.out_dtype
        return values_for("addend", dtype, self._stage.integers) if self.problem.beta else _poisoned(dtype)

    def _expect(self, old_out: Tensor, reads: int) -> Expected:
        integers = self._stage.integers
        tensors = {
            name: self._chosen.get(name)
            or Tensor(
                operand, values_for(role_of(name, self.problem.weight), operand.dtype, integers), self._origins[name]
            )
            for name, operand in self.problem.operands.items()
        }
        return expected_of(self.problem, tensors | {"out": old_out}, sampled_elements(self.problem, reads), integers)

    def _read(self, name: str, picks: Picks, like: Array) -> Array:
        """Downloads only the stretches of an output that hold the wanted elements."""
        offsets = element_offsets(self.problem.operands[name], np.ix_(*picks))
        flat = offsets.ravel()
        order = np.argsort(flat, kind="stable")
        result = np.empty(flat.size, like.dtype)
        for run in np.split(order, np.flatnonzero(np.diff(flat[order]) > 1 << 16) + 1) if flat.size else ():
            first, last = int(flat[run[0]]), int(flat[run[-1]])
            address = self.sets[0][name] + first * like.itemsize
            result[run] = memory.download(self.device, address, last + 1 - first, like)[flat[run] - first]
        return result.reshape(offsets.shape)


def bytes_moved(problem: Problem) -> int:
    """The least traffic: what is used of each input once, and `out` once, or twice with beta."""
    total, shares = 0, lowering_of(problem.op).definition.used_shares(problem)
    for name, operand in problem.operands.items():
        distinct = math.prod(extent for extent, stride in zip(operand.shape, operand.strides, strict=True) if stride)
        total += (
            round(distinct * shares.get(name if name in shares or not problem.weight else name.rpartition("_")[0], 1))
            * ITEMSIZE[operand.dtype]
            * (2 if name == "out" and problem.beta else 1)
        )
    return total
