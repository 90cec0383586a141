"""Checks a plan at every element, with poison around and between the rows of each operand."""

import math
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

import numpy as np

from tilewright import Plan, Problem
from tilewright.devices import HOST
from tilewright.dtypes import ITEMSIZE, is_integer
from tilewright.problems import FULL_ALIGNMENT, Operand

from ...ops import lowering_of
from ...ops.cases import Data
from ...ops.definition import Array, Tensor
from .. import memory
from .reference import every_element
from .tensors import poison, role_of, values_for
from .tolerance import Verdict, exact_fault, expected_of, has_exact_sums

_GUARD_BYTE = 0xA5  # around `out`: NaN would hide a stray write of NaN, the likeliest kind
_LONGEST_GUARD = 1 << 16
_MOST_SPOILT = 6  # an operand of no more elements gets no NaN or infinity, which would hide most of the output
_WORKSPACE_POISON = np.full(1 << 16, 0xFF, np.uint8)  # NaN in f32, f16 and bf16


@dataclass(frozen=True)
class _Buffer:
    """The host's image of an allocation, with one operand inside."""

    operand: Operand
    image: Array
    origin: int

    def view(self, image: Array) -> Array:
        """The operand's elements in an image."""
        strides = [stride * image.itemsize for stride in self.operand.strides]
        return np.lib.stride_tricks.as_strided(image[self.origin :], self.operand.shape, strides)


class GuardedCheck:
    """Operands and their expected result, made once for any number of plans of one problem.

    With `tight`, an input has its allocation to itself, so that reading past it faults even where the value goes
    unused: on the CPU, in the emulator and under compute-sanitizer. The arrays in `given` replace drawn data.
    `in_place` names a formula's operand that lies as `out` does, and is to be the very same memory.
    """

    def __init__(
        self,
        problem: Problem,
        data: Data = "integer",
        *,
        tight: bool = False,
        seed: int = 0,
        in_place: str | None = None,
        **given: Array,
    ) -> None:
        self._tight = tight
        self._in_place = in_place and problem.buffer_of(in_place)
        random = np.random.default_rng(seed)
        definition = lowering_of(problem.op).definition
        given = {**definition.chosen_arrays(problem, data != "random", seed), **given}
        self._buffers = {}
        for name, operand in problem.operands.items():
            if name == self._in_place:
                continue
            buffer = self._buffers[name] = _poisoned_buffer(operand, tight, name in ("out", *problem.further_outputs))
            view = buffer.view(buffer.image)
            if name in given:
                view[...] = given[name]
            elif name in problem.further_outputs or (name == "out" and not (problem.beta or in_place)):
                view[...] = poison(operand.dtype)
            else:
                view[...] = _drawn(role_of(name, problem.weight), operand, data, random)
        if data == "special" and not is_integer(problem.dtype):
            for name in definition.nonfinite_inputs(problem):
                _plant_special_values(self._buffers[name], random)
        for operand_name in (each.name for each in problem.formula_operands if data == "special" and each.dtype):
            buffer = self._buffers.get(problem.buffer_of(operand_name), self._buffers["out"])
            if math.prod(buffer.operand.shape) > _MOST_SPOILT and not is_integer(buffer.operand.dtype):
                _plant_special_values(buffer, random)
        tensors = {name: Tensor(each.operand, each.image, each.origin) for name, each in self._buffers.items()}
        if self._in_place:
            tensors[self._in_place] = tensors["out"]
        if (is_kept := definition.untouched(problem, tensors, every_element(problem))).any():
            out = self._buffers["out"]  # a stray write of NaN would not show on poison
            np.copyto(out.view(out.image), _drawn("out", out.operand, data, random), where=is_kept)
        self.expected = expected_of(problem, tensors, every_element(problem), data != "random")

    def __call__(self, plan: Plan, repeats: int = 1) -> Verdict:
        """Runs the plan. Every further run must give the bits of the first."""
        device, out = plan.device, self._buffers["out"]
        allocate = memory.before_a_fence if self._tight and device.place == HOST else partial(memory.allocated, device)
        with ExitStack() as stack:
            bases, addresses = {}, {}
            for name, buffer in self._buffers.items():
                bases[name] = stack.enter_context(allocate(buffer.image.nbytes))
                addresses[name] = bases[name] + buffer.origin * buffer.image.itemsize
                memory.upload(device, bases[name], buffer.image)
            if self._in_place:
                addresses[self._in_place] = addresses["out"]

            def workspace(size: int) -> tuple[object, int]:
                address = stack.enter_context(memory.allocated(device, size))
                memory.fill(device, address, size, _WORKSPACE_POISON)
                return self, address

            def image_now(name: str) -> Array:
                image = self._buffers[name].image
                return memory.download(device, bases[name], image.size, image)

            plan.launch(addresses, memory.STREAM, workspace)
            result = image_now("out")
            for run in range(2, repeats + 1):
                memory.upload(device, bases["out"], out.image)
                plan.launch(addresses, memory.STREAM, workspace)
                if not _same_bits(image_now("out"), result):
                    return Verdict(fault=f"run {run} gave other bits than the first")
            for name, buffer in self._buffers.items():
                if name == "out":
                    continue
                image = image_now(name)
                if further := self.expected.further.get(name):
                    if fault := exact_fault(name, buffer.view(image), *further):
                        return Verdict(fault=fault)
                    buffer.view(image)[...] = buffer.view(buffer.image)
                if not _same_bits(image, buffer.image):
                    return Verdict(fault=f"wrote {'outside' if further else 'into the buffer of'} {name}")
        return self._judge(result, has_exact_sums(plan))

    def _judge(self, image: Array, exact_sums: bool) -> Verdict:
        out = self._buffers["out"]
        result = out.view(image).copy()
        out.view(image)[...] = out.view(out.image)
        if not _same_bits(image, out.image):
            strays = np.flatnonzero(image.view(np.uint8) != out.image.view(np.uint8)) - out.origin * image.itemsize
            return Verdict(fault=f"wrote {len(strays):,} bytes outside out, the first at byte {strays[0]:,} from it")
        if self.expected.exact and _same_bits(result, self.expected.rounded):
            return Verdict(elements=result.size)
        return self.expected.judge(result, exact_sums)


def _same_bits(left: Array, right: Array) -> bool:
    return left.tobytes() == right.tobytes()


def _poisoned_buffer(operand: Operand, tight: bool, is_output: bool) -> _Buffer:
    size = ITEMSIZE[operand.dtype]
    low, high = operand.span()
    line = size * max(map(abs, operand.used_strides()))
    guard = 0 if tight and not is_output else 256 + min(line, _LONGEST_GUARD)
    # No better aligned than the problem promises, except that a vector takes both kinds of address in turn.
    align = FULL_ALIGNMENT if len(operand.shape) == 1 and tight else operand.align
    origin = guard - low
    origin += -origin % align if tight and align == FULL_ALIGNMENT else (align - origin) % (2 * align)
    count = (origin + high + guard) // size
    filler = poison(operand.dtype)
    if is_output:
        filler = np.full(size, _GUARD_BYTE, np.uint8).view(filler.dtype)
    return _Buffer(operand, np.full(count, filler[0], filler.dtype), origin // size)


def _drawn(role: str, operand: Operand, data: Data, random: np.random.Generator) -> Array:
    values, count = values_for(role, operand.dtype, data != "random"), math.prod(operand.shape)
    start = random.integers(len(values) // 2)
    return (
        values[start : start + count] if start + count <= len(values) else np.resize(values[start:], count)
    ).reshape(operand.shape)


def _plant_special_values(buffer: _Buffer, random: np.random.Generator) -> None:
    """The last element is NaN, because a kernel that clamps its indices reads that one in place of padding."""
    view = buffer.view(buffer.image)
    if view.size:
        for value in (np.inf, -np.inf):
            view[tuple(random.integers(extent) for extent in view.shape)] = np.float32(value)
        view[(-1,) * view.ndim] = np.float32(np.nan)
