import numpy as np
import pytest

from tilewright import GemmProblem
from tilewright_codegen.blueprint import derive
from tilewright_codegen.contract import Impossible, Request
from tilewright_codegen.kernels.cpu_packed.vectors import VectorUnit
from tilewright_codegen.layout import prove_covers, tabulate
from tilewright_codegen.recipe import evaluate
from tilewright_codegen.targets import find_target

TARGETS = ["cpu-avx2", "cpu-avx512", "cpu-neon"]


def blueprint(target="cpu-avx2", dtype="f32", layout="rrr", **tile):
    out_dtype = "i32" if dtype == "i8" else dtype
    tile = {"m": 128, "n": 128, "k": 16} | tile
    return derive(Request(find_target(target), "gemm", "cpu_packed", dtype, out_dtype, layout, "mnk_padding", tile))


@pytest.mark.parametrize("target", TARGETS)
def test_the_shuffles_transpose_a_square_and_add_up_a_vector(target):
    unit = VectorUnit(find_target(target), "f32")
    square = np.arange(unit.lanes**2).reshape(unit.lanes, -1)
    vectors = square.copy()
    for distance, low, high in unit.transposition:
        for i in (i for i in range(unit.lanes) if not i & distance):
            pair = np.concatenate([vectors[i], vectors[i + distance]])
            vectors[i], vectors[i + distance] = pair[list(low)], pair[list(high)]
    assert (vectors == square.T).all()

    vector = 2 ** np.arange(unit.lanes)
    for order in unit.butterflies:
        vector = vector + vector[order]
    assert vector[0] == 2**unit.lanes - 1


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("dtype", "layout"), [("f32", "rrr"), ("i8", "ccr")])
@pytest.mark.parametrize("sides", [(128, 128, 16), (256, 128, 16), (32, 64, 32), (17, 19, 5)])
def test_no_two_things_share_a_word_of_scratch(target, dtype, layout, sides):
    panels = blueprint(target, dtype, layout, **dict(zip("mnk", sides, strict=True))).design.panels
    placed = (0, panels.a), (panels.b_start, panels.b), (panels.sums_start, panels.sums)
    words = np.concatenate([start + tabulate(part, *(mode.size for mode in part)).ravel() for start, part in placed])
    assert len(np.unique(words)) == len(words)
    assert words.max() < panels.scratch_words
    prove_covers(tabulate(panels.sums, panels.sums.size), panels.sums.size)


@pytest.mark.parametrize(("target", "registers"), list(zip(TARGETS, ["6x16", "12x32", "6x16"], strict=True)))
def test_a_gpu_tile_derives_the_rest(target, registers):
    tile = blueprint(target).tile
    assert (tile["path"], tile["depth"], tile["register_tile"], tile["vector"]) == ("packed", 256, registers, 1)


@pytest.mark.parametrize("thin", [{"m": 8}, {"n": 16}, {"m": 32, "path": "streamed"}])
def test_a_thin_tile_is_streamed(thin):
    assert blueprint(**thin).tile["path"] == "streamed"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"target": "gfx942"}, "is a GPU"),
        ({"m": 5000}, "5,000 is past the limit of 4,096"),
        ({"depth": 100}, "depth = 100 is not a multiple of k = 16"),
        ({"register_tile": "6x12"}, "not whole vectors of 8"),
        ({"register_tile": "8x16"}, "needs 19 vector registers; cpu-avx2 has 16"),
        ({"group_n": 24}, "multiple of the register tile's 16 columns"),
        ({"m": 8, "group_n": 16}, "belongs to path: packed"),
        ({"path": "streamed"}, "at most 64"),
    ],
)
def test_an_impossible_tile_says_why(changes, message):
    with pytest.raises(Impossible, match=message):
        blueprint(**changes)


@pytest.mark.parametrize("tile", [{"m": 1024, "n": 1024}, {"m": 16, "n": 2048}])
@pytest.mark.parametrize("threads", [1, 2, 6, 16])
def test_a_large_problem_keeps_every_thread_busy_and_a_small_one_only_the_caller(tile, threads):
    (launch,) = blueprint(**tile).solution().launches

    def blocks(m, n, k):
        return evaluate(launch.grid[0], GemmProblem(m=m, n=n, k=k).fields() | {"units": threads})

    assert blocks(16, 16, 16) == 1
    assert min(blocks(8, 2048, 4096), blocks(2048, 64, 2048), blocks(512, 512, 512)) >= threads
