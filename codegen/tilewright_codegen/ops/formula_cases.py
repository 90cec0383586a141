"""What a formula adds to an instance's cases: its activations, and operands of each kind, type and arrangement."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tilewright import ArgumentError, Problem
from tilewright.epilogue import ACTIVATIONS, FormulaOperand
from tilewright.epilogue.form import SHARED_FORMS, example_keys
from tilewright.manifest import Instance
from tilewright.operand import FULL_ALIGNMENT, dense_strides

from .cases import ALIGNMENTS, Sketch, Wishes

#: The ways that an operand may lie. `dense` is as the problem's layout says, and `in_place` is `out` itself.
LIES = ("dense", "gaps", "in_place", "transposed", "reversed", "spread", "shared")
_TYPES = ("output", "f32", "input")
_NUMBERS = (2.0, -0.5, 3.0)


def formula_sketches(instance: Instance, sketches: Sequence[Sketch], ragged: Wishes) -> list[Sketch]:
    """The operation's own sketches, each with other operands, and then a few for the formula's own sake."""
    if not instance.epilogue:
        return list(sketches)
    varied = []
    for index, sketch in enumerate(sketches):
        operands: Wishes = {"operand_lie": [LIES[index % len(LIES)]], "operand_type": [index // 2]}
        # A smaller product leaves tanh and its kin something to tell apart.
        gentle = {"alpha": [2.0**-5]} if index % 3 == 1 and "alpha" not in sketch.wishes else {}
        varied.append(replace(sketch, wishes={**sketch.wishes, **operands, **gentle}))
    varied += [Sketch({**ragged, "bias": [True], "operand_lie": [lie]}, "special", sweep=True) for lie in LIES[1:3]]
    varied += [Sketch({**ragged, "operand_type": [turn], "operand_align": ALIGNMENTS}) for turn in range(len(_TYPES))]
    # An instance for full operands may take narrower ones too.
    varied += [Sketch({**ragged, "operand_kind": [kind]}) for kind in ("column", "row", "scalar")]
    varied += [Sketch({**ragged, "operand_kind": ["scalar"], "operand_type": [1]})]
    if instance.epilogue in map(str, SHARED_FORMS.values()):
        turned = (*ACTIVATIONS[2:], *ACTIVATIONS[:2])
        pairs = [*zip(ACTIVATIONS, turned, strict=True), ("none", "relu")]
        varied += [Sketch({**ragged, "activation": [f], "outer_activation": [g]}, "random") for f, g in pairs]
    return varied


def make_problem(kind: Any, keys: Mapping[str, Any], instance: Instance) -> Problem:
    """A problem of the class `kind`. Beside its own keys, `keys` holds the knobs of `formula_sketches`."""
    keys = {"precision": instance.precision, **keys}
    if keys.keys() & {"alpha"} - set(kind.scalars):
        raise ArgumentError(f"a {kind.op} has no alpha")
    if not instance.epilogue:
        plain: Problem = kind(**keys)
        return plain
    activations = {"f": keys.pop("activation", "none"), "g": keys.pop("outer_activation", "none")}
    lie, turn = keys.pop("operand_lie", "dense"), keys.pop("operand_type", 0)
    only_kind, align = keys.pop("operand_kind", None), keys.pop("operand_align", FULL_ALIGNMENT)
    kinds = [only_kind or each for each in instance.operands]
    return with_operands(
        kind(**keys, **example_keys(instance.epilogue, kinds, instance.gating, **activations)), lie, turn, align
    )


def with_operands(problem: Problem, lie: str, turn: int = 0, align: int = FULL_ALIGNMENT) -> Problem:
    """The problem with its formula's operands lying in one of the `LIES`. Their types go round with `turn`."""
    out, types = problem.operands["out"], {"output": problem.out_dtype, "f32": "f32", "input": problem.dtype}
    operands, numbers = [], itertools.cycle(_NUMBERS)
    for index, each in enumerate(problem.formula_operands, turn):
        array = FormulaOperand(each.name, each.kind, types[_TYPES[index % len(_TYPES)]], align=align)
        if each.kind == "scalar":
            operands.append(array if index % 2 else FormulaOperand(each.name, "scalar", value=next(numbers)))
        elif lie == "in_place" and each.kind == "full":
            operands.append(array._replace(dtype=out.dtype, strides=out.strides, align=out.align))
        else:
            operands.append(array._replace(strides=_strides(problem, each.kind, lie)))
    return problem.replace(operands=operands)


def _strides(problem: Problem, kind: str, lie: str) -> tuple[int, ...] | None:
    if lie in ("dense", "in_place"):
        return None
    out = problem.operands["out"]
    varying = problem.operand_axes.get(kind, range(len(out.shape)))
    shape = [extent if axis in varying else 1 for axis, extent in enumerate(out.shape)]
    # From the outermost axis in out's memory to the innermost.
    order = sorted(varying, key=lambda axis: (out.shape[axis] > 1, -abs(out.strides[axis])))
    if lie == "gaps":
        shape[order[-1]] = shape[order[-1]] // 16 * 16 + 32
    dense = dense_strides(shape, order[::-1] if lie == "transposed" else order)
    strides = [stride * {"reversed": -1, "spread": 3}.get(lie, 1) for stride in dense]
    if lie == "shared":
        strides[next((axis for axis in order if shape[axis] > 1), order[0])] = 0
    return tuple(strides)
