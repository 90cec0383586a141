"""What a quantised weight adds to an instance's cases: each size of group, zero points and act-order."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

from tilewright.manifest import Instance

from .cases import Sketch, Wishes

_GROUPS = (32, 0, 64, 32, 128)
_USUAL_GROUP = 128  # for an instance that takes no smaller one


def weight_sketches(
    instance: Instance, sketches: Sequence[Sketch], ragged: Wishes, depth: str = "k", batches: Sequence[Wishes] = ({},)
) -> list[Sketch]:
    """The operation's own sketches, each with another kind of weight, and then a few for the weight's own sake.

    `depth` is the key of the weight's rows. Act-order is tried with each of the `batches`.
    """
    if not instance.weight:
        return list(sketches)
    varied = []
    for index, (sketch, group) in enumerate(zip(sketches, itertools.cycle(_GROUPS))):
        stored: Wishes = {"group": [group, _USUAL_GROUP], "zeros": [index % 3 != 1], "act_order": [index % 4 == 3]}
        varied.append(replace(sketch, wishes={**sketch.wishes, **stored}))
    # Several groups, of which the last is short and ends inside a word.
    grouped = (
        {**ragged, depth: [2 * group + 35, 3 * group], "group": [group], "zeros": [True]} for group in (32, 64, 128)
    )
    varied += [Sketch(wishes, sweep=True) for wishes in grouped]
    reordered: Wishes = {**ragged, "act_order": [True], "group": [32, _USUAL_GROUP]}
    return [*varied, *(Sketch({**reordered, **each}) for each in batches), Sketch(reordered, "random")]
