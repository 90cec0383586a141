"""What block scales add to an instance's cases: partial blocks, each way that scales lie, and other kinds beside."""

from collections.abc import Sequence
from dataclasses import replace

from tilewright.manifest import Instance
from tilewright.operand import dense_strides
from tilewright.ops.block_scales import SCALE_BLOCK, SCALE_NAMES, block_shape

from ..support.block_scales import wants_block_scales
from .cases import Knobs, Sketch, Wishes, just_over

_LIES = ("dense", "transposed", "spread")


def usual_scales(instance: Instance) -> Knobs:
    """The keys that all of an instance's cases start from. A weight holds B's scales itself."""
    names = SCALE_NAMES[: 1 if instance.weight else 2] if wants_block_scales(instance.tile) else ()
    return dict.fromkeys(names, "block")


def scale_sketches(instance: Instance, sketches: Sequence[Sketch], ragged: Wishes) -> list[Sketch]:
    """The operation's own sketches, each with scales that lie in another way, and then a few for their own sake."""
    if not wants_block_scales(instance.tile):
        return list(sketches)
    varied = [
        replace(sketch, wishes={**sketch.wishes, "scale_lie": [_LIES[index % len(_LIES)]]})
        for index, sketch in enumerate(sketches)
    ]
    partial: Wishes = {**ragged, "n": just_over(SCALE_BLOCK, 2), "k": just_over(SCALE_BLOCK, 3), "group": [SCALE_BLOCK]}
    mixed = [("scale_a", "vector"), ("scale_a", "none"), ("scale_b", "vector"), ("scale_b", "scalar")]
    return [
        *varied,
        Sketch(partial, sweep=True),
        Sketch({**partial, "scale_lie": ["spread"], "bias": [True]}, "random"),
        *(Sketch({**partial, "n": just_over(SCALE_BLOCK), name: [kind]}) for name, kind in mixed),
    ]


def scale_strides(lie: str, keys: Knobs, matrices: int) -> Knobs:
    """The keys for the strides of whichever scales are blocks."""
    found = {}
    for name in (name for name in SCALE_NAMES if keys.get(name) == "block" and lie != "dense"):
        shape = matrices, *block_shape(name, keys["m"], keys["n"], keys["k"])
        strides = dense_strides(shape, (0, 2, 1) if lie == "transposed" else None)
        found[f"{name}_strides"] = tuple(stride * (-3 if lie == "spread" else 1) for stride in strides)
    return found
