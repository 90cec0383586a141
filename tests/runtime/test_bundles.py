"""Trees give the same values as one function as they do as closures."""

import math
import random

import pytest

from tilewright.manifest.bundles import USES_AS_CLOSURES, Bundle, Guarded, as_function
from tilewright.manifest.expressions import OPERATORS, Compiler

ARITIES = (
    dict.fromkeys(OPERATORS, 2) | dict.fromkeys(("abs", "floor", "bit_length", "float_bits", "not"), 1) | {"if": 3}
)


def random_tree(rng, depth, shared):
    if not depth or rng.random() < 0.15:
        return rng.choice(["m", "$0", "%split", 0, 1, -3, 8, 2.5, *(f"@{index}" for index in range(shared))])
    name = rng.choice([*ARITIES])
    operands = [random_tree(rng, depth - 1, shared) for _ in range(ARITIES[name])]
    if name == "pow":
        return [name, 2, ["min", ["abs", operands[1]], 9]]
    return [name, *(["floor", each] if name == "gcd" else each for each in operands)]


@pytest.mark.parametrize("seed", range(40))
def test_random_trees(seed):
    rng = random.Random(seed)
    compiler = Compiler([random_tree(rng, 2, index) for index in range(6)])
    trees = [*(random_tree(rng, 3, 6) for _ in range(30)), ["text", "a'b\n"], ["min", math.inf, "m"]]
    function = as_function(trees, compiler)
    for _ in range(10):
        scope = {name: rng.choice([0, 1, -7, 64, 2**40 + 1]) for name in ("m", "$0", "%split")}
        assert repr(function(scope)) == repr([compiler(tree)(scope.copy()) for tree in trees])


@pytest.mark.parametrize("unread", [["pow", 0, -1], ["pow", 3, "m"], "absent"])
def test_a_branch_that_is_not_taken_cannot_fail_or_hang(unread):
    bundle = Bundle([["if", ["lt", "m", 9], "@0", 5]], Compiler([unread]))
    assert [bundle({"m": 2**40}) for _ in range(USES_AS_CLOSURES + 2)] == [[5]] * (USES_AS_CLOSURES + 2)


@pytest.mark.parametrize(
    ("scope", "expected"),
    [
        ({"m": 0}, [None, [0], None]),
        ({"m": 5}, [[10, None], [10], [10, 2]]),
        ({"m": 5, "%split": 7}, [[10, [7]], [10], [10, 7]]),
    ],
)
def test_guards_and_defaults(scope, expected):
    trees = [Guarded("m", ["@0", Guarded(["lt", 2, "%split"], ["%split"])]), Guarded(["le", 0, "m"], ["@0"])]
    trees.append(Guarded("%split", ["@0", "%split"]))
    compiler, defaults = Compiler([["mul", "m", 2]]), {"%split": ["div", "m", 2]}
    assert Bundle(trees, compiler, defaults)(scope.copy()) == expected
    assert as_function(trees, compiler, defaults)(scope.copy()) == expected


def test_a_chain_of_subtrees_that_are_read_once_is_deeper_than_pythons_parser_takes():
    shared = ["m", *(["add", ["add", ["add", f"@{index}", 1], 1], 1] for index in range(70))]
    assert as_function(["@70"], Compiler(shared))({"m": 1}) == [211]


def test_a_manifests_text_stays_text():
    name = "m'] + 1 + scope['m"
    assert as_function([name, ["text", name]], Compiler([]))({name: 3, "m": 0}) == [3, name]
    with pytest.raises(KeyError):
        as_function([["add(1, 2) + call_add", 1, 2]], Compiler([]))
