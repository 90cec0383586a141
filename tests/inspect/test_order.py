import random
import re

import pytest

from tilewright_codegen.inspect.main_loop import MainLoop
from tilewright_codegen.inspect.order import summarize


@pytest.mark.parametrize(
    ("sequence", "line"),
    [
        ("|" + "wMGMM" * 8 + "|" + "rrM" * 8, "barrier, 8 x (w M G M M), barrier, 8 x (r r M)"),
        ("|" + "G" * 8 + "r" * 8 + "|" + "M" * 31 + "w" * 8, "barrier, 8 G, 8 r, barrier, 31 M, 8 w"),
        (("rM" * 4 + "MMM") * 2 + "GMMMM" * 2, "4 x (r M), 3 M, 4 x (r M), 3 M, 2 x (G 4M)"),
    ],
)
def test_repeats_are_counted(sequence, line):
    assert summarize(sequence) == line


def test_the_line_loses_nothing():
    rng = random.Random(0)
    for _ in range(200):
        sequence = "".join("".join(rng.choices("MMGrw|", k=rng.randint(1, 6))) * rng.randint(1, 5) for _ in range(4))
        line = re.sub(
            r"(\d+) ?([MGrw|])", lambda run: run[2] * int(run[1]), summarize(sequence).replace("barrier", "|")
        )
        line = re.sub(r"(\d+) x \((.*?)\)", lambda repeat: repeat[2] * int(repeat[1]), line)
        assert re.sub("[, ]", "", line) == sequence


def test_a_run_of_memory_instructions_passes_barriers_and_the_end_of_the_loop():
    assert MainLoop({}, "|GGMrMww|w").longest_burst == 5
