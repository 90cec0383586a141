"""The cases of a convolution instance."""

import math
from functools import partial
from typing import Any

from tilewright import ConvProblem, ConvTransposeProblem, Problem
from tilewright.manifest import Instance
from tilewright.operand import dense_strides
from tilewright.ops.conv.problem import axis_order
from tilewright.problems import ACTIVATIONS, CONV_LAYOUTS

from ..cases import ALIGNMENTS, GAPS, CaseBook, Knobs, Sketch, Wishes, just_over, just_under, least, tile_sizes
from ..formula_cases import formula_sketches, make_problem

_WINDOWS = ({"filter": 3, "pad": 1}, {"filter": 1, "pad": 0}, {"filter": 3, "pad": 1, "stride": 2})
# Groups, and the channels in one: dense, few channels, narrow groups, depthwise.
_CHANNELS = ((1, 32, 32), (1, 64, 64), (1, 3, 64), (4, 4, 4), (32, 1, 1), (1, 128, 128), (1, 256, 256))
_SIZES = {"n", "c", "k", "groups", "image", "filter", "stride", "pad", "pad_end", "dilation"}
#: With any of these, a case of backward-data is a transposed convolution.
_TRANSPOSED_KNOBS = {"bias", "activation", "output_padding"}


def conv_book(instance: Instance, units: int) -> CaseBook:
    """`units` is how many blocks the device runs at once."""
    starts = [
        {"n": 1, "image": (side, side), "groups": groups, "c": c, "k": k, **window}
        for side in (8, 16)
        for groups, c, k in _CHANNELS
        for window in _WINDOWS
    ]
    return CaseBook(starts, _sketches(instance, units), partial(_problem, instance))


def _sketches(instance: Instance, units: int) -> list[Sketch]:
    m, n, k = tile_sizes(instance.tile, 16)
    m, n, k = (size if size <= 256 else 96 for size in (m, n, k))  # a larger tile is a CPU's cache block
    # Which channels are the product's columns, and which its depth, depends on the direction.
    columns, depth = ("c", "k") if instance.direction == "backward_data" else ("k", "c")
    ragged: Wishes = {
        "n": [2],
        "image": [(m // 14 + 1, 7), (m // 16 + 1, 8)],
        columns: just_over(n),
        depth: just_over(k),
    }
    odd: Wishes = {"n": [2], "image": [(5, 7), (6, 8)], "c": [3, 5, *least(16)[1:], 32], "k": [5, 6, 12, 24, 48]}
    even: Wishes = {"n": [2], "image": [(6, 8)], "c": [16, 32], "k": [16, 32]}
    epilogue: Wishes = {"bias": [True], "activation": ["relu"]}
    side = math.isqrt(3 * units * m // 4) + 1
    windows: list[Wishes] = [
        {"pad": [0], "filter": [1]},
        {"pad": [0], "filter": [1], "stride": [2], "dilation": [2]},
        {"filter": [1], "pad": [2]},
        {"stride": [2]},
        {"pad": [0], "filter": [2], "pad_end": [1]},
        {"image": [(8, 8)], "pad": [0], "dilation": [2]},
        {"image": [(7, 12)], "filter": [(2, 4)], "stride": [(3, 2)], "dilation": [(2, 1)], "pad_end": [(0, 3)]},
        {"image": [(9, 10)], "filter": [5], "stride": [(2, 4)], "pad": [(2, 3)], "dilation": [(1, 2)]},
        {"image": [(37,), (40,)], "stride": [2]},
        {"image": [(3, 4, 5), (3, 4, 8)], "stride": [(1, 2, 2)]},
    ]
    sketches = [
        Sketch({}),
        Sketch({**ragged, **epilogue}, sweep=True),
        Sketch({**odd, columns: just_under(n), depth: just_under(k), "gap": GAPS}, "special"),
        Sketch({"image": [(1, 1)], "c": least(k), "k": least(n)}),
        Sketch({"image": [(2, 259), (2, 264)], "c": least(k), "k": least(n), "bias": [True]}),
        Sketch({"image": [(35, 3), (35, 8)], "c": least(k), "k": least(n)}),
        *(Sketch({**channels, **window}) for window in windows for channels in (odd, even)),
        Sketch({**odd, "groups": [3], **epilogue, "bias_dtype": ["f32"]}),
        Sketch({**even, "groups": [2], "gap": [16], **epilogue}, "special"),
        Sketch({"groups": [19, 24, 32], "c": least(k), "k": least(n), "image": [(1, 1)], "pad_end": [(2, 1)]}),
        Sketch({**odd, "groups": [8], "c": least(k), "k": [2], "stride": [2], "bias": [True]}),
        Sketch({**even, "align": ALIGNMENTS, "bias": [True]}),
        Sketch({**odd, "reversed": [True]}),
        Sketch({**odd, "bias": [True], depth if instance.direction != "backward_weight" else "n": [0]}),
        *(Sketch({**odd, "groups": [2], "layout": [layout]}) for layout in CONV_LAYOUTS),
        *(Sketch({**even, "bias": [True], "activation": [name]}, "random") for name in ACTIVATIONS),
        Sketch({**even, "n": [9], "groups": [2]}, sweep=True),
        Sketch({"n": [4], "image": [(side, side), (side, side // 8 * 8 + 8)]}, sweep=True, large=True),
        Sketch({**even, "n": [5], "image": [(14, 14)], "c": [256], "k": [320]}, "random", sweep=True, large=True),
    ]
    if instance.direction == "backward_data":
        past_the_input: Wishes = {"dilation": [3], "output_padding": [2], "bias": [True]}
        sketches += [Sketch({**even, **window, **past_the_input}) for window in ({}, windows[0], windows[3])]
        sketches += [Sketch({**even, "pad": [0], "filter": [2], "stride": [2], **epilogue}, sweep=True)]
    return formula_sketches(instance, sketches, {**ragged, "groups": [2]})


def _problem(instance: Instance, knobs: Knobs) -> Problem:
    """Knobs are a problem's keys, with channels counted in one group, and two that set the strides of x and y."""
    keys = {key: getattr(instance, key) for key in ("dtype", "out_dtype", "layout", "direction")} | dict(knobs)
    gap, backwards = keys.pop("gap", 0), keys.pop("reversed", False)
    keys["c"], keys["k"] = keys["c"] * keys["groups"], keys["k"] * keys["groups"]
    kind = ConvProblem
    if instance.direction == "backward_data" and keys.keys() & _TRANSPOSED_KNOBS:
        kind, keys = ConvTransposeProblem, _transposed(keys)
    problem = make_problem(kind, keys, instance)
    if not gap and not backwards:
        return problem
    assert isinstance(problem, ConvProblem)
    for tensor in "xy":
        order = axis_order(problem.layout, tensor, len(problem.image))
        shape = list(problem.shapes[tensor])
        shape[order[-1]] += gap
        keys[problem.stride_keys[tensor]] = tuple(
            -stride if backwards else stride for stride in dense_strides(shape, order)
        )
    return make_problem(kind, keys, instance)


def _transposed(keys: Knobs) -> dict[str, Any]:
    """The keys of the transposed convolution that has the sizes of this backward-data, or a little more output."""
    opposite = ConvProblem(**{key: keys[key] for key in keys.keys() & _SIZES})
    axes = zip(opposite.image, opposite.pad, opposite.pad_end, opposite.reaches, opposite.stride, strict=True)
    unreached = tuple((begin + size + end - reach) % stride for size, begin, end, reach, stride in axes)
    own = {"c": opposite.k, "k": opposite.c, "image": opposite.output}
    return {"output_padding": unreached} | {key: value for key, value in keys.items() if key != "direction"} | own


def deepened(problem: ConvProblem, times: int) -> ConvProblem:
    size = {"forward": "c", "backward_data": "k", "backward_weight": "n"}[problem.direction]
    size = "c" if isinstance(problem, ConvTransposeProblem) else size
    taps = 1 if size == "n" else math.prod(problem.filter)  # they lengthen the sum too
    return problem.replace(**{size: -(-times // taps) * getattr(problem, size)})
