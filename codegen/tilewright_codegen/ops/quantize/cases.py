"""The cases of an instance of `quantize`."""

from functools import partial

from tilewright import Problem, QuantizeProblem
from tilewright.manifest import Instance
from tilewright.ops.block_scales import SCALE_BLOCK, blocks_in

from ..cases import ALIGNMENTS, GAPS, CaseBook, Knobs, Sketch, Wishes, just_over, just_under, tile_size


def quantize_book(instance: Instance, units: int) -> CaseBook:
    """`units` is how many blocks the device runs at once."""
    rows = tile_size(instance.tile, "blocks", 16)
    ragged: Wishes = {"m": just_over(rows), "k": just_over(SCALE_BLOCK, 2)}
    sketches = [
        Sketch({}),
        Sketch({"m": [1], "k": [1]}),
        Sketch({"m": [3], "k": just_under(SCALE_BLOCK)}, "special"),
        Sketch({"m": just_over(rows), "k": [3 * SCALE_BLOCK]}, "special"),
        Sketch(ragged, "random"),
        # Rows that start on 16 bytes however long they are: the last vector of each reaches into poison.
        Sketch({**ragged, "k": [SCALE_BLOCK + 21], "gap": [11]}, "random"),
        Sketch({"gap": GAPS}),
        *(Sketch({f"align_{name}": ALIGNMENTS}, "random") for name in ("x", "out")),
        *(Sketch({**ragged, f"step_{name}": [-2]}) for name in ("x", "scales", "out")),
        *(Sketch({"k": [2 * SCALE_BLOCK], f"turned_{name}": [True]}) for name in ("x", "scales", "out")),
        Sketch({"m": just_over(rows, units), "k": [17 * SCALE_BLOCK]}, "random", large=True),
    ]
    return CaseBook([{"m": rows, "k": SCALE_BLOCK}], sketches, partial(_problem, instance))


def _problem(instance: Instance, knobs: Knobs) -> Problem:
    """Beside a problem's keys, there is a `gap` after each row, and for each array a `step` along rows or a turn."""
    keys = {"dtype": instance.dtype, "out_dtype": instance.out_dtype, **knobs}
    gap = keys.pop("gap", 0)
    for name, columns in (("x", keys["k"]), ("scales", blocks_in(keys["k"])), ("out", keys["k"])):
        step, is_turned = keys.pop(f"step_{name}", 1), keys.pop(f"turned_{name}", False)
        keys[f"{name}_strides"] = (1, keys["m"]) if is_turned else (columns * abs(step) + gap, step)
    return QuantizeProblem(**keys)
