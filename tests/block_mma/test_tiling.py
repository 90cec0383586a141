"""What is derived from a tile, what is refused, and that whatever is derived passes its proofs."""

import itertools
import random

import pytest

from tilewright.problems import DIRECTIONS
from tilewright_codegen.blueprint import derive
from tilewright_codegen.contract import Impossible, Request
from tilewright_codegen.targets import all_targets, find_target
from tilewright_codegen.targets.atoms import target_atoms


@pytest.mark.parametrize(
    ("point", "expected"),
    [
        (("gfx942", "f16", "rrr", "256x128x32"), {"threads": 256, "atom": "16x16x16", "atoms_per_wave": "8x4"}),
        (("gfx90a", "f16", "rrr", "256x128x32"), {"threads": 256, "atom": "32x32x8", "atoms_per_wave": "4x2"}),
        (("gfx942", "f16", "rrr", "256x128x64"), {"threads": 512}),
        (("gfx942", "f16", "rrr", "256x64x64"), {"threads": 256, "vector_b": 8}),
        (("gfx942", "f16", "rrr", "128x128x32"), {"vector": 8, "stages": 1, "k_pack_a": 8, "k_pack_b": 2}),
        (("gfx90a", "f16", "rrr", "32x64x32"), {"threads": 256, "atom": "16x16x16"}),
        (("gfx950", "bf16", "rcr", "128x128x64"), {"atom": "16x16x32"}),
        (("sm_80", "f16", "rrr", "128x128x32"), {"threads": 128, "stages": 4, "atom": "16x8x16"}),
        (("sm_80", "i8>i32", "rcr", "128x128x64"), {"vector": 16, "vector_out": 4}),
    ],
)
def test_only_m_n_and_k_are_needed(blueprint, point, expected):
    assert expected.items() <= blueprint(*point).tile.items()


@pytest.mark.parametrize("layout", ["rrr", "ccc"])
def test_pinned_keys_are_kept(blueprint, layout):
    keys = {"threads": 128, "vector": 2, "stages": 2, "atom": "16x16x16", "atoms_per_wave": "2x8", "k_pack_a": 4}
    assert keys.items() <= blueprint("gfx90a", "f16", layout, "64x128x32", **keys).tile.items()


@pytest.mark.parametrize(
    ("tile", "keys", "message"),
    [
        ("256x256x128", {}, "needs 131,072 bytes of LDS for one stage; gfx942 has 65,536"),
        ("128x128x64", {"stages": 3}, "98,304 bytes of LDS for 3 stages"),
        ("100x128x32", {}, "not a multiple of gfx942's f16 atom"),
        ("128x128x32", {"atom": "16x8x16"}, "it has 16x16x16, 32x32x8"),
        ("128x128x32", {"threads": 192}, "it can be 64, 128, 256, 512, 1024"),
        ("128x128x32", {"threads": 256, "atoms_per_wave": "4x2"}, "atoms_per_wave: 4x2 does not share"),
        ("256x256x32", {"threads": 64}, "registers a thread; there are 512"),
        ("128x128x32", {"k_pack_b": 64}, "k_pack_b: 64 does not divide k: 32"),
        ("128x128x32", {"vector": 16}, "which holds 8"),
    ],
)
@pytest.mark.parametrize("layout", ["rrr", "rrc"])
def test_an_impossible_tile_is_refused_with_its_numbers(blueprint, layout, tile, keys, message):
    with pytest.raises(Impossible, match=message):
        blueprint("gfx942", "f16", layout, tile, **keys)


def test_registers_are_counted_on_the_fullest_simd():
    keys = {"m": 224, "n": 48, "k": 96}  # six waves would have 256 registers each, and need about 274
    request = Request(find_target("gfx942"), "conv", "block_mma", "f16", "f16", "gnhwc", "odd_c", keys)
    assert derive(request).tile["threads"] == 192


@pytest.mark.parametrize(
    "target", [each for each in all_targets() if each.is_gpu and not each.bases], ids=lambda each: each.name
)
def test_random_tiles_are_refused_or_pass_their_proofs(blueprint, target):
    rng, rendered = random.Random(target.name), 0
    options = {
        "vector": [1, 2, 4],
        "stages": [1, 2, 3],
        "k_pack_a": [1, 4, 16],
        "k_pack_b": [2, 8],
        "threads": [64, 192],
    }
    while rendered < 6:
        dtype = rng.choice([each for each in target.peak if target_atoms(target, each)])
        types = dtype if dtype == "f64" else f"{dtype}>f32"
        tile = "x".join(str(rng.choice([16, 32, 48, 64, 96, 160])) for _ in "mnk")
        keys = {key: rng.choice(values) for key, values in options.items() if rng.random() < 0.3}
        try:
            solution = blueprint(target.name, types, "".join(rng.choices("rc", k=3)), tile, **keys).solution()
        except Impossible:
            continue
        launch = solution.launches[solution.main]
        assert launch.kernel.symbol in launch.source()  # rendering runs the proofs
        rendered += 1


@pytest.mark.parametrize(
    "target", [each for each in all_targets() if each.is_gpu and not each.bases], ids=lambda each: each.name
)
def test_convolutions_take_composable_kernels_tiles(target):
    tiles = "32x64 32x128 64x32 64x64 64x128 128x32 128x64 128x128 128x256 256x128"
    types = ("f32", "f32", 16), ("f16", "f16", 32), ("i8", "i32", 32)
    views = ("nhwc", "default"), ("nhwc", "filter1x1_pad0"), ("nhwc", "odd_c"), ("nchw", "default")
    for tile, (*dtypes, k), view, direction in itertools.product(tiles.split(), types, views, DIRECTIONS):
        if dtypes[0] != "i8" or direction == "forward":
            keys = dict(zip("mnk", (*map(int, tile.split("x")), k), strict=True))
            assert (
                keys.items()
                <= derive(Request(target, "conv", "block_mma", *dtypes, *view, keys, direction)).tile.items()
            )
