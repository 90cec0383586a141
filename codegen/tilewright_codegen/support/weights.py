"""How any kernel finds a quantised weight's columns and widens its codes. weights.j2 has the C++ side."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from tilewright.ops.gemm.problem import PARTS
from tilewright.weights import CODES, PANEL, Code
from tilewright.weights.storage import LEAST_GROUP, ORDER, SCALES, ZEROS

from ..recipe import Argument, Pointer, Rule, Value, all_of, ceil_div, field, where
from ..source import Fragment

#: The tile key of the families that read one scale for a stretch of k.
GROUP_KEY = {
    "type": "integer",
    "enum": [LEAST_GROUP << power for power in range(4)],
    "description": "The least group of a quantised weight that it takes. A larger one is faster.",
}


@dataclass(frozen=True, eq=False)
class WeightTerms:
    """A symbolic B of up to three weights, joined along n. An absent part has no columns."""

    code: Code
    #: The buffer of each part's codes.
    buffers: Sequence[str]
    columns: Sequence[Value]
    k: Value
    #: Whether each product of the batch has a matrix of its own.
    is_batched: Value
    group_shift: Value
    groups: Value
    has_zeros: Value

    @classmethod
    def of_fields(
        cls, weight: str, buffers: Sequence[str], columns: Sequence[Value], k: Value, is_batched: Value
    ) -> "WeightTerms":
        groups = ceil_div(k, field("group_size"))
        return cls(CODES[weight], buffers, columns, k, is_batched, field("group_shift"), groups, field("zeros"))

    @property
    def order(self) -> Pointer:
        return Pointer(self.buffers[0] + ORDER)

    @property
    def column_bytes(self) -> Value:
        grouped = 1 if self.code.has_byte_scales else 4 + self.has_zeros
        return self.k * self.code.bits / 8 + self.groups * grouped

    def strand_rules(self, width: int, least_group: int, half: Value | None) -> list[Rule]:
        """For a kernel that reads `width` columns together, and one scale for `least_group` of k.

        A gate in halves cuts B at `half`.
        """
        *cuts, n = accumulate(self.columns)
        return [
            Rule(2**self.group_shift >= least_group, "it takes groups of {least} or more", least=least_group),
            Rule(
                all_of(*((cut % width == 0) | (cut == n) for cut in (cuts if half is None else [*cuts, half]))),
                "each part of b, and each half of a gate, must start at a multiple of {width} columns",
                width=width,
            ),
        ]

    @property
    def arguments(self) -> list[Argument]:
        """What `construct` reads."""
        found = []
        absent = [""] * (len(PARTS) - len(self.buffers))
        ends = accumulate([*self.columns, *[0] * len(absent)])
        for part, buffer, end in zip(PARTS, [*self.buffers, *absent], ends, strict=True):
            found += [
                Argument(f"{part}_words", "pointer", Pointer(buffer), "const u32*"),
                Argument(f"{part}_scales", "pointer", Pointer(buffer and buffer + SCALES), "const StoredScale*"),
                Argument(f"{part}_zeros", "pointer", Pointer(buffer and buffer + ZEROS), "const u8*"),
                Argument(f"{part}_end", "i64", end),
            ]
        sizes = {
            "column_words": ceil_div(self.k, self.code.per_word),
            "column_groups": self.groups,
            "group_shift": self.group_shift,
            "has_zeros": self.has_zeros,
            "b_is_batched": where(self.is_batched, 1, 0),
        }
        return found + [Argument(name, "i32", value) for name, value in sizes.items()]


def weights_definition(weight: str, dtype: str = "") -> Fragment:
    """The C++ struct `Weights` and the function `widen_code`, for file scope. For an fp8 `dtype`, `plain_codes`."""
    return Fragment("support/weights.j2", {"code": CODES[weight], "panel": PANEL, "dtype": dtype})


def weights_construct(name: str) -> str:
    """A statement that gathers the arguments, for the product `batch`, into a variable of this name."""
    firsts = "0", *(f"{part}_end" for part in PARTS[:-1])
    parts = "".join(
        f"{{{part}_words, {part}_scales, {part}_zeros, {first}, {part}_end}},\n"
        for part, first in zip(PARTS, firsts, strict=True)
    )
    sizes = "b_is_batched ? batch : 0, column_words, column_groups, group_shift, has_zeros != 0"
    return f"const Weights {name} = {{\n{parts}{sizes},\n}};"
