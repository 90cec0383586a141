"""A term, its tree run exactly, and its tree run on arrays must all agree with plain Python."""

import math
import operator
import random
from types import SimpleNamespace

import pytest

from tilewright.manifest.expressions import Compiler
from tilewright.select.ranking import Ranking
from tilewright_codegen.recipe import (
    Kernel,
    Launch,
    Solution,
    all_of,
    any_of,
    ceil_div,
    evaluate,
    field,
    gcd,
    maximum,
    minimum,
    pack_recipes,
    where,
)

# Each step as it is written on terms, and on numbers. The second operand is positive.
STEPS = [
    *((each, each) for each in (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod)),
    (ceil_div, lambda a, b: math.ceil(a / b)),
    (minimum, min),
    (maximum, max),
    (gcd, math.gcd),
    (lambda a, b: where(all_of(a > b, a != 7), a, b + 1), lambda a, b: a if a > b and a != 7 else b + 1),
    (lambda a, b: where(any_of(a <= b, b == 3), a - 1, b), lambda a, b: a - 1 if a <= b or b == 3 else b),
]


@pytest.mark.parametrize("seed", range(30))
def test_instances_share_a_recipe_and_keep_their_own_numbers(seed):
    def formula(side, m, tile):
        chooser, value = random.Random(seed), m
        for _ in range(6):
            value = chooser.choice(STEPS)[side](value, chooser.choice([m, tile, tile, 3, m + tile]))
        return value * tile

    tiles, m = (3, 16, 50), 37 + seed
    terms = [formula(0, field("m"), tile) for tile in tiles]
    launches = [Launch(Kernel("kernel", str), (), (1, 1, 1), term) for term in terms]
    packed = pack_recipes([("group", Solution((), (launch,))) for launch in launches], lambda *_: None)
    (recipe,), compiler = packed.members["recipes"], Compiler(packed.members["shared"])
    instances = [SimpleNamespace(**each) for each in packed.instances]
    rows = [{f"${at}": value for at, value in enumerate(each.constants)} for each in instances]

    expected, scope = [formula(1, m, tile) for tile in tiles], {"m": m}
    assert [evaluate(term, {"m": m}) for term in terms] == expected
    assert [compiler(recipe["cost"])(scope | row) for row in rows] == expected
    assert Ranking([(recipe, instances), (recipe, instances[1:])], compiler)(scope).tolist() == expected + expected[1:]


def test_a_term_is_never_taken_for_a_truth_value():
    with pytest.raises(TypeError, match="where"):
        bool(field("m") > 0)
