"""What an index prints must compute what the same arithmetic computes on numbers."""

import numpy as np
import pytest

from tilewright_codegen.layout import LayoutError, Swizzle, symbol


def evaluate_c(index, **values):
    return eval(str(index).replace("/", "//"), {}, values)  # C and Python rank these operators alike


def random_function(rng, depth):
    if depth == 0:
        return rng.choice([lambda x, y: x, lambda x, y: y])
    left, right = random_function(rng, depth - 1), random_function(rng, rng.randrange(depth))
    number = rng.choice([1, 2, 3, 4, 6, 8, 16, 32])
    return rng.choice(
        [
            lambda x, y: left(x, y) * number + right(x, y),
            lambda x, y: left(x, y) + number,
            lambda x, y: left(x, y) // number,
            lambda x, y: left(x, y) % number,
            lambda x, y: left(x, y) ^ right(x, y) * number,
            lambda x, y: left(x, y) ^ number,
        ]
    )


def test_simplifying_never_changes_a_value(rng):
    for _ in range(300):
        extents = rng.choice([1, 5, 8, 24, 64]), rng.choice([2, 7, 12, 32])
        function, (x, y) = random_function(rng, rng.randint(1, 5)), np.indices(extents)
        index = function(symbol("x", extents[0]), symbol("y", extents[1]))
        assert np.all(evaluate_c(index, x=x, y=y) == function(x, y)), str(index)
        assert function(x, y).max() < index.extent


def test_naming_rows_and_flips_never_changes_a_value(rng):
    x, y = np.indices((24, 32))
    for _ in range(200):
        function, length = random_function(rng, rng.randint(1, 5)), rng.choice([4, 6, 32])
        row, column = function(symbol("x", 24), symbol("y", 32)).rows(length)
        column, flips = column.name_flips("flip")
        values = {"x": x, "y": y} | {name: evaluate_c(flip, x=x, y=y) for name, flip in flips.items()}
        assert np.all(evaluate_c(row, **values) * length + evaluate_c(column, **values) == function(x, y))


def test_a_swizzled_layout_prints_what_it_computes(random_layout):
    for _ in range(50):
        layout, swizzle = random_layout(), Swizzle(2, 4, 16)
        places = np.arange(layout.size)
        assert np.all(evaluate_c(swizzle(layout(symbol("i", layout.size))), i=places) == swizzle(layout(places)))


def test_printed_c_is_simple():
    row, col, thread = symbol("row", 128), symbol("col", 64), symbol("thread", 256)
    assert str((row * 64 + col) // 64) == "row"
    assert str((row * 64 + col) % 8) == "col % 8"
    assert str(thread // 4 * 4 + thread % 4) == "thread"
    assert str(thread // 4 // 8 % 8) == "thread / 32"
    assert str(col // 64) == "0"
    assert str(Swizzle(8, 8, 64)(row * 64 + col)) == "row * 64 + ((col / 8) ^ (row % 8)) * 8 + col % 8"


def test_separate_takes_out_the_terms_of_some_symbols():
    turn, thread = symbol("turn", 4), symbol("thread", 64)
    parts = (turn * 512 + thread * 8 + (turn ^ thread % 4) + 1).separate("turn")
    assert list(map(str, parts)) == ["turn * 512 + 1", "thread * 8 + (turn ^ (thread % 4))"]


@pytest.mark.parametrize("mistake", [lambda i: i * -1, lambda i: i + -1, lambda i: i // 0, lambda i: symbol("a b", 2)])
def test_mistakes_are_errors(mistake):
    with pytest.raises(LayoutError):
        mistake(symbol("i", 4))
