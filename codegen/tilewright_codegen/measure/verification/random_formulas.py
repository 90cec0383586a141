"""Seeded random formulas, for property tests of epilogues."""

import random
from dataclasses import dataclass

from tilewright.epilogue import FUNCTIONS, GATINGS, OPERAND_KINDS, parse_formula

_NUMBERS = ("0", "1", "2", "0.5", "0.1", "3.75", "30", "1e-3")
_SIGNS = ("<", "<=", ">", ">=", "==", "!=")
#: Everything that a formula may be made of.
PIECES = ("+", "-", "*", "/", "negate", "compare", *FUNCTIONS)


@dataclass(frozen=True)
class RandomFormula:
    """`operands` gives each one's kind by name. `gating` is None with no gate."""

    text: str
    operands: dict[str, str]
    gating: str | None

    def spec_entry(self) -> dict[str, object]:
        """As a spec's `epilogues` lists it."""
        return {"formula": self.text, "operands": self.operands} | ({"gating": self.gating} if self.gating else {})


def random_formula(seed: int, kinds: tuple[str, ...] = OPERAND_KINDS, gates: bool = True) -> RandomFormula:
    """A sum of small random terms, so that no one `where` or saturated `tanh` hides the others.

    Each seed takes the next few of the `PIECES` and of the `kinds`, so that a handful of seeds in a row uses them all.
    """
    draw = random.Random(seed)
    gating = (None, *GATINGS)[seed % 3] if gates else None
    products = ["gate", "up"] if gating else ["acc"]
    operands = {name: kinds[(2 * seed + index) % len(kinds)] for index, name in enumerate("pqr"[: 2 + seed % 2])}
    unused = [*operands, *products]

    def leaf() -> str:
        return unused.pop() if unused else draw.choice([*products, *operands, draw.choice(_NUMBERS)])

    def term(piece: str, depth: int) -> str:
        def inner() -> str:
            return term(draw.choice(PIECES), depth - 1) if depth and draw.random() < 0.5 else leaf()

        if piece == "negate":
            return f"(-{inner()})"
        if piece == "compare":
            return f"({inner()}{''.join(f' {draw.choice(_SIGNS)} {inner()}' for _ in range(draw.choice((1, 1, 2))))})"
        if piece == "where":
            return f"where({term(draw.choice(('compare', 'compare', 'relu')), 0)}, {inner()}, {inner()})"
        if piece == "exp":  # or it would drown the other terms
            return f"exp(minimum({inner()}, 4))"
        if piece in FUNCTIONS:
            return f"{piece}({', '.join(inner() for _ in FUNCTIONS[piece].parameters)})"
        return f"({inner()} {piece} {inner()})"

    terms = [term(PIECES[(3 * seed + index) % len(PIECES)], 1) for index in range(3)]
    text = " + ".join([*terms, *unused, f"0.25 * {' * '.join(products)}"])
    return RandomFormula(parse_formula(text, operands).text, operands, gating)
