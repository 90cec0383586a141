"""Finds a kernel's main loop in the compiler's assembly (PTX for NVIDIA), and sorts its instructions into kinds."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from ..compile.control_flow import NOTE, Block, natural_loops, read_blocks
from .order import LETTERS, summarize

# The first pattern that matches the start of an opcode gives its kind.
_KINDS = {
    "hip": {
        "matrix": r"v_(mfma|wmma)",
        "multiply-add": r"v_(pk_|dual_)?(fma|mac|mad_[iu]32_[iu]24|dot)",
        "global load": r"(global|buffer|flat)_load",
        "global store": r"(global|buffer|flat)_(store|atomic)",
        "shared read": r"ds_(read|load)",
        "shared write": r"ds_(write|store)",
        "barrier": r"s_barrier",
        "wait": r"s_(wait|nop|delay)",
        "branch": r"s_c?branch",
        "vector": r"v_|ds_",
        "scalar": r"",
    },
    "cuda": {
        "matrix": r"mma|wgmma\.mma",
        "multiply-add": r"fma",
        "global load": r"ld\.global|cp\.async\.(c[ag]|bulk\.tensor)",
        "global store": r"st\.global|red|atom",
        "shared read": r"ld\.shared|ldmatrix",
        "shared write": r"st\.shared|stmatrix",
        "barrier": r"bar|mbarrier",
        "wait": r"cp\.async|wgmma",
        "branch": r"bra",
        "vector": r"",
    },
    "cpu": {
        "multiply-add": r"vfmadd|vpmadd|vpdp|fmla|smlal|mla",
        "load or store": r"v(mov|p?broadcast)|ld|st|prefetch|prfm",
        "branch": r"j|b\.|b$|cbn?z|tbn?z",
        "vector": r"v|f",
        "scalar": r"",
    },
}
_DRAIN = re.compile(r"s_waitcnt .*vmcnt\(0\)|s_wait_loadcnt 0x0\b|s_wait_loadcnt_dscnt 0x\w{1,2}\b")


@dataclass(frozen=True)
class MainLoop:
    """Counts of instructions as they stand in the code: one inside a nested loop or a branch counts once."""

    kinds: dict[str, dict[str, int]]  # kind -> opcode -> count
    sequence: str = ""  # a letter of `LETTERS` for each instruction that has one, from the first barrier round
    blocks: int = 1  # straight runs of code
    drains: int = 0  # AMD's waits for every global load in flight

    def count(self, kind: str) -> int:
        return sum(self.kinds.get(kind, {}).values())

    @property
    def vector_per_matrix(self) -> float | None:
        """The other vector ALU instructions for each matrix instruction."""
        others = self.count("vector") + self.count("multiply-add")
        return others / self.count("matrix") if self.count("matrix") else None

    @property
    def order(self) -> str:
        return summarize(self.sequence)

    @property
    def longest_burst(self) -> int:
        """The most memory instructions with no multiplication among them, counted round the loop's end too."""
        first, *others = self.sequence.replace(LETTERS["barrier"], "").split(LETTERS["matrix"])
        return max(map(len, [first + others.pop(), *others])) if others else len(first)


def find_main_loop(assembly: str, target_kind: str) -> MainLoop | None:
    """The loop that is densest in multiplications; on a GPU, of those that span a whole step between barriers."""
    if target_kind == "cuda":  # inline assembly puts several statements on a line
        assembly = re.sub(r"; +(?:\w+: )?", ";\n\t", assembly)
    blocks = read_blocks(assembly)
    loops = [
        _read_loop([block for name, block in blocks.items() if name in members], target_kind)
        for members in natural_loops(blocks)
    ]
    work = "matrix" if any(loop.count("matrix") for loop in loops) else "multiply-add"

    def merit(loop: MainLoop) -> tuple[bool, float]:
        return loop.count("barrier") > 0, loop.count(work) / sum(map(loop.count, loop.kinds))

    return max((loop for loop in loops if loop.count(work)), key=merit, default=None)


def _read_loop(blocks: Sequence[Block], target_kind: str) -> MainLoop:
    instructions = [each for block in blocks for each in block.instructions if each.opcode != NOTE]
    patterns = _KINDS[target_kind]
    kinds: dict[str, dict[str, int]] = {kind: {} for kind in patterns}
    letters = {}
    for opcode, count in Counter(each.opcode for each in instructions).most_common():
        kind = next(kind for kind, pattern in patterns.items() if re.match(pattern, opcode))
        kinds[kind][opcode] = count
        letters[opcode] = LETTERS.get(kind, "")
    if not kinds.get("matrix"):
        letters |= dict.fromkeys(kinds["multiply-add"], LETTERS["matrix"])
    letters["s_barrier_wait"] = ""  # the second half of gfx12's barrier
    before, barrier, after = "".join(letters[each.opcode] for each in instructions).partition(LETTERS["barrier"])
    return MainLoop(
        {kind: counts for kind, counts in kinds.items() if counts},
        barrier + after + before,
        sum(1 for block in blocks if block.instructions),
        sum(1 for each in instructions if _DRAIN.match(f"{each.opcode} {each.operands}")),
    )
