"""Proves, along every path of an AMD kernel's assembly, that no LDS access is outstanding at a barrier.

A barrier only gathers the waves. An access that has not finished by then races with what other waves do after it, and
compilers have been seen to drop the wait that a fence asks for.

A wait names how many of the newest operations on its counter may still be outstanding. So each access carries its age:
the fewest operations that any path has issued after it, of those that finish in order with it.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import NamedTuple

from .binary import CompileError
from .control_flow import ENTRY, NOTE, Instruction, read_blocks

CHECK_VERSION = 1  # part of the cache's key, since a binary in the cache counts as checked

_OLDEST = 64  # the hardware stalls before more than this many operations are outstanding on a counter
_BARRIER = re.compile(r"s_barrier(_signal\w*)?")  # gfx12 splits it: other waves may go on once this one has signalled
_BETWEEN_LANES = re.compile(r"ds_(b?permute|swizzle|nop)")  # on the LDS counter, but touching no memory
_VECTOR_LOAD = re.compile(r"(t?buffer|global|scratch)_load")
_IN_FLIGHT = re.compile(r"(\d+) loads to LDS stay in flight")


class BarrierError(CompileError):
    """A kernel compiled, and failed this check."""


class _Access(NamedTuple):
    age: int
    instruction: Instruction


@dataclass(frozen=True)
class _Outstanding:
    """What may not have finished at some place in the code."""

    lds: _Access | None = None  # the newest read or write: the others finish before it
    flat: _Access | None = None  # one that may be to LDS. These finish in any order, so they never age
    loads: tuple[_Access, ...] = ()  # from global memory straight to LDS, the newest first
    allowed_loads: int = 0  # how many of those the kernel says that its next barrier does not publish

    def join(self, other: "_Outstanding") -> "_Outstanding":
        loads = (min(filter(None, pair)) for pair in zip_longest(self.loads, other.loads))
        return _Outstanding(
            min(filter(None, (self.lds, other.lds)), default=None),
            min(filter(None, (self.flat, other.flat)), default=None),
            tuple(loads),
            min(self.allowed_loads, other.allowed_loads),
        )

    def after(self, instruction: Instruction) -> "_Outstanding":
        _, opcode, operands = instruction
        if opcode.startswith("v_"):
            return self
        if _BETWEEN_LANES.match(opcode):
            return replace(self, lds=self.lds and _Access(min(self.lds.age + 1, _OLDEST), self.lds.instruction))
        if opcode.startswith("ds_"):
            return replace(self, lds=_Access(0, instruction))
        if opcode.startswith("flat_"):
            return replace(self, flat=_Access(0, instruction))
        if _VECTOR_LOAD.match(opcode):
            older = tuple(_Access(age + 1, load) for age, load in self.loads if age + 1 < _OLDEST)
            is_to_lds = "_lds_" in opcode or re.search(r"\blds\b", operands)
            return replace(self, loads=(_Access(0, instruction), *older) if is_to_lds else older)
        if opcode.startswith("s_wait"):
            lds, loads = _wait_counts(opcode, operands)
            return replace(
                self,
                lds=self.lds if self.lds and self.lds.age < lds else None,
                flat=self.flat if lds else None,
                loads=tuple(load for load in self.loads if load.age < loads),
            )
        if opcode == NOTE and (note := _IN_FLIGHT.match(operands)):
            return replace(self, allowed_loads=int(note[1]))
        return replace(self, allowed_loads=0) if _BARRIER.fullmatch(opcode) else self

    @property
    def unfinished(self) -> Instruction | None:
        """An access that a barrier here would not order."""
        accesses = filter(None, (self.lds, self.flat, *self.loads[self.allowed_loads :]))
        return next((access.instruction for access in accesses), None)


def _wait_counts(opcode: str, operands: str) -> tuple[int, int]:
    """How many LDS operations, and how many vector loads, a wait leaves outstanding."""
    operands, unlimited = operands.partition(";")[0], _OLDEST + 1
    immediate = re.fullmatch(r"(?:null,)?\s*(0x[\da-f]+|0|[1-9]\d*)\s*", operands)
    count = int(immediate[1], 0) if immediate else unlimited
    if opcode == "s_wait_idle" or (opcode == "s_waitcnt" and count == 0):
        return 0, 0
    if opcode == "s_waitcnt":
        named = dict(re.findall(r"(\w+)\((\d+)\)", operands))
        return int(named.get("lgkmcnt", unlimited)), int(named.get("vmcnt", unlimited))
    if immediate and opcode in ("s_wait_loadcnt_dscnt", "s_wait_storecnt_dscnt"):  # a byte for each counter
        return count & 0x3F, count >> 8 if "loadcnt" in opcode else unlimited
    return (
        count if opcode in ("s_wait_dscnt", "s_waitcnt_lgkmcnt") else unlimited,
        count if opcode in ("s_wait_loadcnt", "s_waitcnt_vmcnt") else unlimited,
    )


def unordered_accesses(assembly: str) -> Iterator[tuple[Instruction, Instruction]]:
    """Each barrier that some path reaches with an LDS access outstanding, and one such access."""
    if "s_barrier" not in assembly:
        return
    blocks = read_blocks(assembly)
    at_start, pending = {ENTRY: _Outstanding()}, {ENTRY}
    at_barrier: dict[Instruction, _Outstanding] = {}
    while pending:
        name = min(pending)
        pending.remove(name)
        state = at_start[name]
        for instruction in blocks[name].instructions:
            if _BARRIER.fullmatch(instruction.opcode):
                at_barrier[instruction] = state
            state = state.after(instruction)
        for successor in blocks[name].successors:
            if successor not in blocks:
                raise CompileError(f"the check of barriers cannot follow a branch to {successor!r}; give it a label")
            joined = at_start.get(successor, state).join(state)
            if joined != at_start.get(successor):
                at_start[successor] = joined
                pending.add(successor)
    for barrier in sorted(at_barrier):
        if access := at_barrier[barrier].unfinished:
            yield barrier, access


def check_barriers(assembly: str) -> None:
    for barrier, access in unordered_accesses(assembly):
        raise BarrierError(
            f"an LDS access can be outstanding at a barrier: `{access.opcode} {access.operands}` on line "
            f"{access.line} of the assembly reaches `{barrier.opcode}` on line {barrier.line} with no wait that covers "
            "it. Use block_barrier(), which waits for reads and writes, and await loads to LDS before it"
        )
