"""The cases of a grouped instance. Their groups come from the reference, which has another pattern for each case."""

from collections.abc import Callable
from functools import partial

from tilewright import GemmProblem, GroupedGemmProblem, Problem
from tilewright.manifest import Instance
from tilewright.problems import ACTIVATIONS, GEMM_LAYOUTS

from ..cases import (
    ALIGNMENTS,
    GAPS,
    CaseBook,
    Knobs,
    Sketch,
    Wishes,
    just_over,
    just_under,
    least,
    small_tile,
    tile_size,
    whole_vectors_over,
)
from ..formula_cases import formula_sketches
from ..gemm.cases import gemm_problem
from ..scale_cases import scale_sketches, scale_strides
from ..weight_cases import weight_sketches


def grouped_book(instance: Instance, units: int) -> CaseBook:
    """`units` is how many blocks the device runs at once."""
    m, n, k = small_tile(instance.tile)
    # The size that the groups divide, with the tile's step along it, and the other two.
    axis, step = ("m", m) if instance.direction == "rows" else ("k", k)
    n *= 2 if instance.gating else 1
    sizes = {"m": m, "n": n, "k": k}

    def around(choices: Callable[[int], list[int]], tiles: int) -> Wishes:
        found = {name: choices(size) for name, size in sizes.items()}
        return {"pitched": [True], **found, axis: just_over(step, tiles)}

    ragged, under, tiny = around(just_over, 3), around(just_under, 2), around(least, 1)
    deep = {"k": just_over(k, tile_size(instance.tile, "stages", 2) + 1)} if axis == "m" else {"k": just_over(k, 17)}
    epilogue: Wishes = {"alpha": [2.0], "beta": [-1.0], "bias": [True]}
    sketches = [
        Sketch({axis: [3 * step]}),
        Sketch({**ragged, "groups": [7], "bias": [True]}),
        Sketch({**under, **epilogue}, "special"),
        Sketch({**tiny, axis: just_over(step, 18)}),  # one group, of more strips than a band has
        Sketch({**under, "groups": [6], "bias": [True], "bias_dtype": ["f32"]}),
        Sketch({**around(whole_vectors_over, 1), "groups": [2], axis: [2 * step], "pitched": [False]}, "special"),
        Sketch({**under, **deep, **{f"gap_{name}": GAPS for name in "abc"}, "gap_groups": GAPS}, sweep=True),
        Sketch({**tiny, "groups": [1024 if axis == "m" else 259], axis: [37]}),
        Sketch({**under, "groups": [1], axis: [1]}),
        Sketch({**under, "k": [0], "bias": [True]}),
        Sketch({**under, "groups": [0]}),
        Sketch({**under, "align": ALIGNMENTS, **epilogue}),
        Sketch({**ragged, "groups": [2], "pitched": [False]}, "special"),
        Sketch({**under, "inca": [2], "incb": [-1], "incc": [2], "reversed_groups": [True]}),
        *(Sketch({**under, "layout": [layout], **epilogue}) for layout in GEMM_LAYOUTS),
        *(Sketch({**under, "alpha": [0.3], "bias": [True], "activation": [name]}, "random") for name in ACTIVATIONS),
        Sketch({**ragged, "groups": [5], "n": just_over(n, 2), "bias": [True]}, sweep=True),
        Sketch({**under, "n": just_over(n, 2), "groups": [units], axis: [units * step + 1]}, sweep=True, large=True),
        Sketch({**under, "k": just_over(k, 4096 // k)}, "random", sweep=True, large=True),
    ]
    sketches = scale_sketches(instance, weight_sketches(instance, sketches, ragged), ragged)
    return CaseBook([{**sizes, "groups": 3}], formula_sketches(instance, sketches, under), partial(_problem, instance))


def _problem(instance: Instance, knobs: Knobs) -> Problem:
    """Beside a GEMM's knobs, there are those of the groups."""
    keys, by_rows = dict(knobs), instance.direction == "rows"
    groups, gap, is_reversed = keys.pop("groups"), keys.pop("gap_groups", 0), keys.pop("reversed_groups", False)
    product = gemm_problem(instance, keys if by_rows else keys | {"batch": groups, "stride_a": 0, "stride_b": 0})
    assert isinstance(product, GemmProblem)
    shared = GroupedGemmProblem.shared_keys(product)
    shared |= scale_strides(knobs.get("scale_lie", "dense"), shared, groups)
    problem = GroupedGemmProblem(groups=groups, direction=instance.direction, **shared)
    if instance.weight:
        return problem
    return problem.replace(group_stride=(problem.group_stride + gap) * (-1 if is_reversed else 1))
