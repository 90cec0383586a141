"""Reads a compiler's assembly (PTX for NVIDIA) as basic blocks, and finds its loops."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

ENTRY = ""  # an empty block that leads to each function
NOTE = "tilewright"  # the opcode given to a comment `; tilewright: ...`, by which a kernel tells the checks its intent

_LABEL = re.compile(r"\s*([.$\w]+):(?!:)")
_INSTRUCTION = re.compile(rf"\s*(?:; (?={NOTE}:))?(@!?%?\w+\s+)?([a-z](?:[\w.]|::)*):?\s*(.*)")
_BRANCH = re.compile(r"s_c?branch")
_LEAVES_FOR_GOOD = re.compile(r"s_branch|s_endpgm|s_setpc_b64|bra(\.uni)?|exit|jmpq?|b|retq?")


class Instruction(NamedTuple):
    line: int
    opcode: str
    operands: str


@dataclass
class Block:
    instructions: list[Instruction] = field(default_factory=list)
    successors: list[str] = field(default_factory=list)


def read_blocks(assembly: str) -> dict[str, Block]:
    """Straight runs of code by name, in order, after `ENTRY`."""
    blocks = {ENTRY: Block()}
    current: Block | None = None

    def begin(name: str, before: Block | None) -> Block:
        if before is not None:
            before.successors.append(name)
        return blocks.setdefault(name, Block())

    lines = assembly.partition(".amdgpu_metadata")[0].splitlines()
    # Inline assembly has labels of its own. A number can be defined many times: `1b` is the last, `1f` the next.
    named = set(re.findall(r"^\s*s_c?branch\w*\s+([.$\w]+)", assembly, re.M))
    definitions: dict[str, int] = {}

    def numbered(label: str, ahead: bool = False) -> str:
        return f"{label}#{definitions.get(label, 0) + ahead}" if label.isdecimal() else label

    for number, line in enumerate(lines, 1):
        if label := _LABEL.match(line):
            name, line = label[1], line[label.end() :]
            if name in named or re.fullmatch(r"\.?LBB\w+|\$L\w+|\d+", name):
                definitions[name] = definitions.get(name, 0) + 1
                current = begin(numbered(name), current)
            elif not name.startswith("."):  # a function, whose first block may already be a loop
                current = current or begin(name, blocks[ENTRY])
        if instruction := _INSTRUCTION.match(line):
            predicate, opcode, operands = instruction.groups()
            current = current or begin(f"line {number}", blocks[ENTRY])
            current.instructions.append(Instruction(number, opcode, operands))
            destinations = re.findall(r"\.LBB\w+|\$L\w+", operands)
            if not destinations and _BRANCH.match(opcode):
                local = re.match(r"(\d+)([bf])\b", operands)
                destinations = [numbered(local[1], local[2] == "f")] if local else operands.split()[:1]
            current.successors += destinations
            if not predicate and _LEAVES_FOR_GOOD.fullmatch(opcode):
                current = None
            elif destinations:
                current = begin(f"after line {number}", current)
    return blocks


def natural_loops(blocks: Mapping[str, Block]) -> Iterator[set[str]]:
    """For each header: the blocks that are reached only through it, and lead back to it."""
    successors = {name: block.successors for name, block in blocks.items()}
    predecessors: dict[str, list[str]] = {}
    for name, block in blocks.items():
        for successor in block.successors:
            predecessors.setdefault(successor, []).append(name)
    for header, before in predecessors.items():
        if len(before) > 1:
            outside = _reached([ENTRY], successors, header)
            if latches := [name for name in before if name not in outside]:
                yield {header} | _reached(latches, predecessors, header)


def _reached(starts: Sequence[str], edges: Mapping[str, Sequence[str]], avoided: str) -> set[str]:
    seen, pending = set(), list(starts)
    while pending:
        name = pending.pop()
        if name != avoided and name not in seen:
            seen.add(name)
            pending += edges.get(name, ())
    return seen
