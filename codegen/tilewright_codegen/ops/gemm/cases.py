"""The cases of a GEMM instance."""

import math
from functools import partial
from typing import Any

from tilewright import GemmProblem, Problem
from tilewright.dtypes import DTYPES
from tilewright.manifest import Instance
from tilewright.ops.gemm.problem import PARTS
from tilewright.problems import ACTIVATIONS, GEMM_LAYOUTS

from ..cases import (
    ALIGNMENTS,
    GAPS,
    LARGEST_GPU_TILE,
    CaseBook,
    Knobs,
    Sketch,
    Wishes,
    just_over,
    just_under,
    least,
    small_tile,
    tile_size,
    tile_sizes,
    whole_vectors_over,
)
from ..formula_cases import formula_sketches, make_problem
from ..scale_cases import scale_sketches, scale_strides, usual_scales
from ..weight_cases import weight_sketches

_SHARING_BATCHES: list[Wishes] = [{"batch": [2], "stride_a": [0]}, {"batch": [2], "stride_b": [0], "inca": [-2]}]


def gemm_book(instance: Instance, units: int) -> CaseBook:
    """`units` is how many blocks the device runs at once."""
    m, n, k = tile_sizes(instance.tile, 32)
    starts = [{"m": m, "n": n, "k": k}, *({"m": rows, "n": 2 * n, "k": 4 * k} for rows in (2 * m, m, 1))]
    starts.append({**starts[0], "align_b": 1})
    rows, columns = small_tile(instance.tile)[:2]
    sketches = _sketches(instance, rows, columns, k) + _large_sketches(instance, m, n, k, units)
    ragged: Wishes = {"pitched": [True], "m": just_over(rows), "n": just_over(columns), "k": just_over(k)}
    sketches = weight_sketches(
        instance, sketches + _sketches_of_parts(rows, columns, k), ragged, batches=_SHARING_BATCHES
    )
    sketches = formula_sketches(instance, scale_sketches(instance, sketches, ragged), ragged)
    return CaseBook([{"m": rows, "n": columns, "k": k}, *starts], sketches, partial(gemm_problem, instance))


def _sketches(instance: Instance, m: int, n: int, k: int) -> list[Sketch]:
    stages = tile_size(instance.tile, "stages", 2)
    ragged: Wishes = {"m": just_over(m), "n": just_over(n), "k": just_over(k)}
    under: Wishes = {"m": just_under(m), "n": just_under(n), "k": just_under(k)}
    deep: Wishes = {**under, "k": just_over(k, stages + 1)}  # every stage of the pipeline is used again
    vectors: Wishes = {"m": whole_vectors_over(m), "n": whole_vectors_over(n), "k": whole_vectors_over(k)}
    # Rows that start on 16 bytes however long they are: the last vector of each reaches into poison.
    pitched: Wishes = {"pitched": [True]}
    gaps: Wishes = {f"gap_{name}": GAPS for name in "abc"}
    epilogue: Wishes = {"alpha": [2.0], "beta": [-1.0], "bias": [True]}
    # Random i8 inputs would saturate a narrow output at nearly every element.
    gentle = 2.0**-13 if instance.dtype == "i8" else 1.0

    sketches = [
        Sketch({}),
        Sketch(ragged),
        Sketch({**pitched, **ragged, **epilogue}),
        Sketch({**pitched, **under}, "special"),
        Sketch({**vectors, **pitched, "beta": [0.5], "activation": ["relu"]}, "special"),
        Sketch({"m": least(m), "n": least(n), "k": least(k)}),
        Sketch({**pitched, "m": least(m), "n": just_over(n, 2), "k": just_over(k, 2), "bias": [True]}),
        Sketch({**pitched, "m": just_over(m, 2), "n": least(n), "k": just_over(k, 2), "beta": [1.0]}),
        Sketch({**ragged, "k": [3, *least(k)], "alpha": [0.25]}),
        Sketch({**ragged, "k": [0], "beta": [0.5], "bias": [True]}, sweep=True),
        Sketch({**under, "k": [0]}),
        Sketch({**deep, **gaps, **epilogue, "bias_dtype": ["f32"]}),
        Sketch({**under, **gaps, "batch": [3], "batch_gap": GAPS, "align": ALIGNMENTS}),
        *(Sketch({**pitched, f"align_{name}": ALIGNMENTS, **epilogue}) for name in "abc"),
        Sketch({**pitched, "batch": [2], "stride_a": [0], "bias": [True]}),
        Sketch({**pitched, "batch": [2], "stride_b": [0], "beta": [1.0]}),
        Sketch({"batch": [2], "reversed_batches": [True], **{f"reversed_{name}": [True] for name in "abc"}}),
        Sketch({**under, "lda": [0], "ldb": [0]}),
        Sketch({**under, "inca": [2], "incb": [-1], "incc": [2], **epilogue}),
        *(Sketch({**under, "layout": [layout], **epilogue}) for layout in GEMM_LAYOUTS),
        Sketch({**pitched, **deep, "alpha": [gentle]}, "random"),
        *(
            Sketch({**under, "alpha": [0.3 * gentle], "beta": [0.7], "bias": [True], "activation": [name]}, "random")
            for name in ACTIVATIONS
        ),
        Sketch({**pitched, **under, "k": just_over(k, 17), "batch": [2], **epilogue}, sweep=True),
        Sketch({**pitched, **under, "k": just_over(k, 2), "bias": [True], "activation": ["relu"]}, sweep=True),
        Sketch({**pitched, "m": just_over(m, 2), "n": just_over(n, 2)}, sweep=True),
    ]
    if instance.dtype != instance.out_dtype:
        sketches.append(Sketch({**under, **epilogue, "bias_dtype": [instance.dtype]}))
    if DTYPES[instance.dtype].has_scales:
        sketches += [
            Sketch({**pitched, **ragged, "scale_a": ["vector"], "scale_b": ["vector"], **epilogue}, sweep=True),
            Sketch({**under, "scale_a": ["scalar"], "scale_b": ["vector"], "alpha": [gentle]}, "random"),
            Sketch({**under, "scale_a": ["vector"], "scale_b": ["scalar"], "batch": [2]}),
            Sketch({**pitched, **deep, **epilogue}, "random"),
        ]
    return sketches


def _sketches_of_parts(m: int, n: int, k: int) -> list[Sketch]:
    """B as several matrices, whose widths are as awkward as the rules allow."""
    steps = least(n)
    three = [(n + step, step, 2 * step) for step in steps] + [(n, 2 * n, step) for step in steps]
    halves = [(width, width) for width in just_over(n)]
    ragged: Wishes = {"pitched": [True], "m": just_over(m), "k": just_over(k), "bias": [True]}
    return [
        Sketch({**ragged, "parts": three}, sweep=True),
        Sketch({**ragged, "parts": halves, "batch": [2], "gap_parts": GAPS}, "special"),
        Sketch({**ragged, "m": least(m), "parts": [(0, n, n), (n, 0, n), (n, n, 0)]}),
    ]


def _large_sketches(instance: Instance, m: int, n: int, k: int, units: int) -> list[Sketch]:
    """Past the whole tile along each axis; more tiles than units, so that a persistent block takes several; long k."""
    side = math.isqrt(3 * units) + 1 if max(m, n) <= LARGEST_GPU_TILE else 1
    small: Wishes = {"pitched": [True], "m": just_under(min(m, 64)), "n": just_under(min(n, 64))}
    depth = just_over(k, tile_size(instance.tile, "stages", 1))
    gentle = 2.0**-13 if instance.dtype == "i8" else 1.0
    longest = DTYPES[instance.dtype].most_terms  # a longer sum takes another path
    return [
        Sketch({**small, "m": just_over(m), "beta": [1.0], "bias": [True]}),
        Sketch({**small, "n": just_over(n), "beta": [1.0], "bias": [True]}),
        Sketch({**small, "m": just_over(m, side), "n": just_over(n, side), "k": depth}, sweep=True, large=True),
        Sketch({**small, "k": just_over(k, 4096 // k), "alpha": [gentle]}, "random", sweep=True, large=True),
        *([Sketch({**small, "k": just_over(k, longest // k + 1)}, large=True)] if longest else []),
    ]


def gemm_problem(instance: Instance, knobs: Knobs) -> Problem:
    """Knobs are a problem's keys, and a few that set strides from the sizes."""
    keys: dict[str, Any] = {"dtype": instance.dtype, "out_dtype": instance.out_dtype, "layout": instance.layout}
    keys |= {**usual_scales(instance), **knobs}
    pitched, batch_gap = keys.pop("pitched", False), keys.pop("batch_gap", 0)
    batch_sign = -1 if keys.pop("reversed_batches", False) else 1
    parts, part_gap = keys.get("parts", ()), keys.pop("gap_parts", 0)
    m, n, k = keys["m"], sum(parts) or keys["n"], keys["k"]
    keys["n"], out_n = n, n // 2 if instance.gating else n
    for name, width in zip(PARTS[1:], parts[1:], strict=False):
        lines, length = (k, width) if keys["layout"][1] == "r" else (width, k)
        pitch = length // 16 * 16 + 32 + part_gap
        keys[f"{name}_strides"] = lines * pitch, *((pitch, 1) if keys["layout"][1] == "r" else (1, pitch))
    shapes = {"a": (m, k), "b": (k, parts[0] if parts else n), "c": (m, out_n)}
    for (name, shape), order in zip(shapes.items(), keys["layout"], strict=True):
        lines, length = shape if order == "r" else shape[::-1]
        length *= abs(keys.get(f"inc{name}", 1))
        pitch = (length // 16 * 16 + 16 if pitched else length) + keys.pop(f"gap_{name}", 0)
        keys.setdefault(f"ld{name}", -pitch if keys.pop(f"reversed_{name}", False) else pitch)
        keys.setdefault(f"stride_{name}", batch_sign * (lines * pitch + batch_gap))
    keys |= scale_strides(keys.pop("scale_lie", "dense"), keys, keys.get("batch", 1))
    if instance.weight:  # it lies in one way only
        kept = {key: value for key, value in keys.items() if key not in ("ldb", "stride_b", "b1_strides", "b2_strides")}
        keys = {**kept, "weight": instance.weight, "incb": 1, "stride_b": knobs.get("stride_b")}
    return make_problem(GemmProblem, keys, instance)


def deepened(problem: GemmProblem, times: int) -> GemmProblem:
    return problem.replace(k=times * problem.k)
