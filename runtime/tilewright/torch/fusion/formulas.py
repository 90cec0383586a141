"""Turns a tree from a graph into a call's keywords, in the spelling that needs the fewest kernels of its own."""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

import torch

from ...epilogue import ACTIVATIONS, Node, parse_formula
from ...epilogue.form import SHARED_FORMS
from ...epilogue.formula import PRODUCT_NAMES
from ...epilogue.parser import MOST_OPERANDS
from ...library import Library
from ..products import is_ordinary
from ..tensors import Declined
from .graphs import Source, Step, aten, converted, fake
from .pointwise import ACC
from .trees import apply, matches, name, number, replaced, subtrees

_ARITHMETIC = {"+": aten.add.Tensor, "-": aten.sub.Tensor, "*": aten.mul.Tensor, "/": aten.div.Tensor}
#: From this many vectors on, as in a batch norm, it pays to work out a scale and a shift once for each column.
_FOLDED_VECTORS = 3


class Array(NamedTuple):
    """An operand, in the shape in which the library takes it."""

    source: Source
    kind: str


class Epilogue(NamedTuple):
    tree: Node
    arrays: Mapping[str, Array]
    alpha: float = 1.0
    bias: Source | None = None

    def folded(self, *, takes_alpha: bool) -> "Epilogue":
        """Moves the first steps out of the formula, where they only scale and shift the product's columns."""
        steps = list(self._affine_steps())
        if sum(other.operator == "name" for _, other in steps) >= _FOLDED_VECTORS:
            return self._scaled_and_shifted(steps)
        if not steps or self.bias is not None:
            return self
        step, other = steps[0]
        rest = self._replace(tree=replaced(self.tree, {step: ACC}))
        if (
            step.operator == "*"
            and other.operator == "number"
            and takes_alpha
            and is_ordinary(self.alpha * other.value)
        ):
            return rest._replace(alpha=self.alpha * other.value).folded(takes_alpha=True)
        if step.operator == "+" and other.operator == "name" and self.arrays[other.value].kind == "column":
            return rest._replace(bias=self.arrays[other.value].source)
        return self

    def _affine_steps(self) -> Iterator[tuple[Node, Node]]:
        """Each step through which every use of the product goes, with its other side."""
        inner = ACC
        while len(outer := {each for each in subtrees(self.tree) if inner in each.arguments}) == 1:
            step = outer.pop()
            if step.operator not in _ARITHMETIC or (step.operator in "-/" and step.arguments[0] != inner):
                return
            other = step.arguments[step.arguments[0] == inner]
            array = self.arrays.get(other.value) if other.operator == "name" else None
            if not (array.kind == "column" if array else other.operator == "number" and math.isfinite(other.value)):
                return
            yield step, other
            inner = step

    def _scaled_and_shifted(self, steps: Sequence[tuple[Node, Node]]) -> "Epilogue":
        column = next(self.arrays[other.value].source for _, other in steps if other.operator == "name")
        shape, device = list(fake(column).shape), fake(column).device
        if not all(isinstance(size, int) for size in shape):
            return self
        scale, shift = (Step(aten.full.default, shape, each, dtype=torch.float32, device=device) for each in (1, 0))
        for step, other in steps:
            value = (
                converted(self.arrays[other.value].source, torch.float32) if other.operator == "name" else other.value
            )
            shift = Step(_ARITHMETIC[step.operator], shift, value)
            scale = Step(_ARITHMETIC[step.operator], scale, value) if step.operator in "*/" else scale
        folded = apply("+", apply("*", ACC, name("scale")), name("shift"))
        arrays = {**self.arrays, "scale": Array(scale, "column"), "shift": Array(shift, "column")}
        return self._replace(tree=replaced(self.tree, {steps[-1][0]: folded}), arrays=arrays)


class Spelling(NamedTuple):
    """As a `FusedCall` holds a formula."""

    options: tuple[tuple[str, Hashable], ...] = ()
    arrays: Mapping[str, Array] = {}
    numbers: tuple[tuple[str, str], ...] = ()


class Speller:
    """A built library serves a formula only as its spec wrote it, so those spellings are tried first."""

    def __init__(self, library: Library) -> None:
        shared = {str(tree) for tree in SHARED_FORMS.values()}
        forms = {(each.epilogue, tuple(each.operands)) for each in library.manifest.instances if each.epilogue}
        self._forms = [
            (parse_formula(text, [f"x{at}" for at in range(len(kinds))]).tree, kinds)
            for text, kinds in sorted(forms)
            if text not in shared
        ]

    def spell(self, epilogue: Epilogue, gating: str | None, *, has_activation: bool = True) -> Spelling:
        tree, options = epilogue.tree, {"alpha": epilogue.alpha} if epilogue.alpha != 1 else {}
        if has_activation and (tree == ACC or (tree.operator in ACTIVATIONS and tree.arguments == (ACC,))):
            return Spelling(tuple((options | ({"activation": tree.operator} if tree != ACC else {})).items()))
        tree, leaves = next(self._known(epilogue), None) or _own_spelling(tree)
        return Spelling(
            (*options.items(), ("epilogue", str(tree)), *([("gating", gating)] if gating else [])),
            {key: epilogue.arrays[leaf.value] for key, leaf in leaves.items() if leaf.operator == "name"},
            tuple((key, repr(leaf.value)) for key, leaf in leaves.items() if leaf.operator == "number"),
        )

    def _known(self, epilogue: Epilogue) -> Iterator[tuple[Node, dict[str, Node]]]:
        def kind(leaf: Node) -> str | None:
            array = epilogue.arrays.get(leaf.value) if leaf.operator == "name" else None
            return array.kind if array else "scalar" if leaf.operator == "number" else None

        for form, kinds in self._forms:
            for found in matches(form, epilogue.tree, {}):
                leaves = {key: found[key] for key in sorted(found)}
                if tuple(map(kind, leaves.values())) == kinds:
                    yield form, leaves


def _own_spelling(tree: Node) -> tuple[Node, dict[str, Node]]:
    """Numbers are operands while there is room, so that layers which differ only in them share a kernel."""
    leaves = dict.fromkeys(each for each in subtrees(tree) if not each.arguments and each.value not in PRODUCT_NAMES)
    kept = list(leaves)
    if len(kept) > MOST_OPERANDS:
        kept = [each for each in kept if each.operator == "name" or not math.isfinite(each.value)]
    if len(kept) > MOST_OPERANDS:
        raise Declined(f"its formula would have more than {MOST_OPERANDS} operands")
    named = {f"x{at}": leaf for at, leaf in enumerate(kept)}
    negative = {
        each: Node("negate", (number(-each.value),)) for each in leaves if each.operator == "number" and each.value < 0
    }
    return replaced(tree, negative | {leaf: name(key) for key, leaf in named.items()}), named
