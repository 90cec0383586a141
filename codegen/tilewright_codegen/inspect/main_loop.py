"""Finds a kernel's main loop in the compiler's assembly (PTX for NVIDIA), and sorts its instructions into kinds."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from ..compile.control_flow import NOTE, natural_loops, read_blocks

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


@dataclass(frozen=True)
class MainLoop:
    """Counts of instructions as they stand in the code: one inside a nested loop or a branch counts once."""

    kinds: dict[str, dict[str, int]]  # kind -> opcode -> count

    def count(self, kind: str) -> int:
        return sum(self.kinds.get(kind, {}).values())

    @property
    def vector_per_matrix(self) -> float | None:
        """The other vector ALU instructions for each matrix instruction."""
        others = self.count("vector") + self.count("multiply-add")
        return others / self.count("matrix") if self.count("matrix") else None


def find_main_loop(assembly: str, target_kind: str) -> MainLoop | None:
    """The loop that is densest in multiplications; on a GPU, of those that span a whole step between barriers."""
    if target_kind == "cuda":  # inline assembly puts several statements on a line
        assembly = re.sub(r"; +(?:\w+: )?", ";\n\t", assembly)
    blocks = read_blocks(assembly)
    loops = [
        _sort((each.opcode for name in blocks if name in members for each in blocks[name].instructions), target_kind)
        for members in natural_loops(blocks)
    ]
    work = "matrix" if any(loop.count("matrix") for loop in loops) else "multiply-add"

    def merit(loop: MainLoop) -> tuple[bool, float]:
        return loop.count("barrier") > 0, loop.count(work) / sum(map(loop.count, loop.kinds))

    return max((loop for loop in loops if loop.count(work)), key=merit, default=None)


def _sort(opcodes: Iterable[str], target_kind: str) -> MainLoop:
    patterns = _KINDS[target_kind]
    kinds: dict[str, dict[str, int]] = {kind: {} for kind in patterns}
    for opcode, count in Counter(opcode for opcode in opcodes if opcode != NOTE).most_common():
        kinds[next(kind for kind, pattern in patterns.items() if re.match(pattern, opcode))][opcode] = count
    return MainLoop({kind: counts for kind, counts in kinds.items() if counts})
