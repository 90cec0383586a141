"""The cases of an instance of `experts`. Their ids come from the reference, which has another pattern for each case."""

from functools import partial

from tilewright import ExpertsProblem, Problem
from tilewright.manifest import Instance
from tilewright.operand import Operand
from tilewright.ops.experts.problem import EXPERT_LAYOUTS, MATRICES, STRIDED

from ..cases import ALIGNMENTS, GAPS, CaseBook, Knobs, Sketch, Wishes, just_over, just_under, least, small_tile
from ..formula_cases import formula_sketches, make_problem
from ..weight_cases import weight_sketches


def experts_book(instance: Instance, units: int) -> CaseBook:
    """`units` is how many blocks the device runs at once."""
    m, n, k = small_tile(instance.tile)
    ragged: Wishes = {"tokens": just_over(m), "hidden": just_over(max(n, k)), "intermediate": just_over(max(n // 2, k))}
    under: Wishes = {"tokens": just_under(m), "hidden": just_under(k), "intermediate": just_under(max(n // 2, 8))}
    tiny: Wishes = {"hidden": least(k), "intermediate": least(k)}
    biased: Wishes = {"bias": [True], "down_bias": [True]}
    narrow: Wishes = {"ids_dtype": ["i64"], "weights_dtype": [instance.dtype]}
    sketches = [
        Sketch({}),
        Sketch({**ragged, **biased, **narrow}),
        Sketch({**under, "experts": [7], "top": [3], "gap": GAPS}, "special"),
        Sketch({**tiny, "tokens": just_over(m, 9)}),  # one expert has more strips than a band
        Sketch({**under, **biased, "bias_dtype": ["f32"], "down_bias_dtype": ["f32"], "top": [5]}, "random"),
        Sketch({**under, "tokens": [1], "experts": [9], "top": [4]}, sweep=True),
        Sketch({**tiny, "tokens": [21], "experts": [1024], "top": [1], "ids_dtype": ["i32"]}),
        Sketch({**tiny, "tokens": [131], "top": [8], **narrow}),  # several blocks sort
        Sketch({**under, "experts": [1], "top": [1], "align": ALIGNMENTS}),
        Sketch({**under, "top": [0]}),
        Sketch({**under, "experts": [0]}),
        Sketch({**under, "intermediate": [0], **biased}),
        *(Sketch({**under, f"step_{name}": [-2], **narrow}) for name in STRIDED),
        *(Sketch({**under, "layout": [layout], "bias": [True]}) for layout in EXPERT_LAYOUTS),
        Sketch({**ragged, **biased}, "random", sweep=True),
        Sketch({**ragged, "experts": [units], "tokens": [units * m + 1]}, "random", sweep=True, large=True),
        Sketch({**tiny, "tokens": [units * 150], "experts": [600], "top": [8], **narrow}, large=True),
    ]
    start = {"tokens": m, "experts": 3, "top": 2, "hidden": max(n, k), "intermediate": max(n // 2, k)}
    sketches = weight_sketches(instance, sketches, ragged, "hidden")
    return CaseBook([start], formula_sketches(instance, sketches, under), partial(_problem, instance))


def _problem(instance: Instance, knobs: Knobs) -> Problem:
    """Beside a problem's keys, there is a `gap` after each line of every array, and for each a `step` along lines."""
    keys = {"dtype": instance.dtype, "out_dtype": instance.out_dtype, "layout": instance.layout, **knobs}
    keys["weight"] = instance.weight or ""
    gap, steps = keys.pop("gap", 0), {name: keys.pop(f"step_{name}", 1) for name in STRIDED}
    dense = make_problem(ExpertsProblem, keys if instance.epilogue else keys | {"epilogue": "acc"}, instance)
    names = (name for name in STRIDED if not (instance.weight and name in MATRICES))
    return dense.replace(**{f"{name}_strides": _spread(dense.operands[name], gap, steps[name]) for name in names})


def _spread(dense: Operand, gap: int, step: int) -> tuple[int, ...]:
    strides, reach = list(dense.strides), step
    for index, axis in enumerate(sorted(range(len(strides)), key=lambda axis: (dense.strides[axis], -axis))):
        strides[axis] = reach
        reach = abs(reach) * dense.shape[axis] + (0 if index else gap)
    return tuple(strides)
