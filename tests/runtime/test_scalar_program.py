"""A ranking gives the same estimates as a function on floats as it does on its vector."""

import math
import random
from types import SimpleNamespace

import pytest

from tilewright.manifest.expressions import OPERATORS, Compiler
from tilewright.select import ranking
from tilewright.select.ranking import USES_AS_VECTOR, Ranking
from tilewright.select.scalar_program import NO_ANSWER, as_function

CONDITIONS = ["lt", "le", "eq", "ne"]
ARITHMETIC = [name for name in OPERATORS if name not in (*CONDITIONS, "and", "or", "not", "float_bits")]


def number(rng, depth):
    if not depth or rng.random() < 0.15:
        return rng.choice(["m", "n", "$0", "$1", 0, 1, 8, 2.5])
    name, a, b = rng.choice(ARITHMETIC), number(rng, depth - 1), number(rng, depth - 1)
    if name in ("div", "floor_div", "ceil_div", "mod"):
        b = "n" if rng.random() < 0.3 else ["add", b, 1]  # zero only in some scopes
    operands = {
        "if": [condition(rng, depth - 1), a, b],
        "pow": [["abs", a], rng.choice([0.25, 2, 1.5])],
        "gcd": ["m", "$0"],
    } | {each: [a] for each in ("abs", "floor", "bit_length")}
    # A difference stays positive, since the function knows no -0.0.
    return ["abs", [name, *operands.get(name, [a, b])]]


def condition(rng, depth):
    if depth > 1 and rng.random() < 0.5:
        return [rng.choice(["and", "or"]), condition(rng, depth - 1), ["not", condition(rng, depth - 1)]]
    return [rng.choice([*CONDITIONS, "ne", "ne"]), number(rng, depth), number(rng, depth)]


def ranking_of(*recipes):
    """Each is a cost and its rules, and has three instances."""
    instances = [SimpleNamespace(constants=each) for each in ([3, 0], [16, 1], [16, 64])]
    entries = (
        {"parameters": [], "cost": cost, "rules": [{"holds": each} for each in rules]} for cost, *rules in recipes
    )
    return Ranking([(entry, instances) for entry in entries], Compiler([]))


@pytest.mark.parametrize("seed", range(12))
def test_random_recipes(seed):
    rng = random.Random(seed)
    deep = ["add", "m", "$0"]
    for _ in range(20):  # so that its rule has a later stage
        deep = ["add", deep, "n"]
    rules = [["lt", deep, 500], *(condition(rng, 2) for _ in range(5))]
    on_vector = ranking_of(*((["add", number(rng, 3), deep], *rng.sample(rules, count % 3)) for count in range(6)))
    program, answers = on_vector.program(), 0
    function = as_function(program)
    for _ in range(30):
        scope = {name: rng.choice([0, 1, 7, 64, 1000, 2**40 + 1]) for name in "mn"}
        try:
            estimates = function(*(float(scope[name]) for name in program.fields))
        except NO_ANSWER:
            continue
        answers += 1
        assert [math.inf if math.isnan(each) else each for each in estimates] == on_vector(scope).tolist()
    assert answers, "every scope was left to the vector"


@pytest.mark.parametrize(
    ("cost", "expected"),
    [
        (["min", ["ceil_div", "$0", "n"], "m"], 5),
        (["min", ["div", "n", "n"], "m"], math.inf),
        (["max", ["div", "n", "n"], 2], math.inf),
        (["min", ["floor", ["add", ["div", "$0", "n"], 1]], "m"], 5),  # the function has no answer
    ],
)
def test_a_division_by_zero_gives_the_same_before_and_after_the_change(monkeypatch, cost, expected):
    printed = []
    monkeypatch.setattr(ranking, "as_function", lambda program: printed.append(program) or as_function(program))
    estimates = ranking_of((cost,))
    assert {each for _ in range(USES_AS_VECTOR + 1) for each in estimates({"m": 5, "n": 0})} == {expected}
    assert len(printed) == 1


@pytest.mark.parametrize("m", [-9, -8, 2.5, 2**60 + 2**10, math.inf])
def test_a_remainder_by_a_power_of_two(m):
    on_vector = ranking_of((["mod", "m", ["add", "$1", "$1"]], ["lt", 0, "$1"]))
    estimates = as_function(on_vector.program())(float(m))
    assert [math.inf if math.isnan(each) else each for each in estimates] == on_vector({"m": m}).tolist()


def test_a_chain_deeper_than_pythons_parser_takes():
    cost = "m"
    for _ in range(250):
        cost = ["add", cost, "$0"]
    assert as_function(ranking_of((cost,)).program())(1.0) == [751, 4001, 4001]
