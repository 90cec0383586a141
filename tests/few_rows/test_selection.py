"""Which products the shipped instances take, and what a spec is told."""

import itertools

import pytest

import tilewright_codegen
from tilewright_codegen.blueprint import derive
from tilewright_codegen.contract import Impossible, Request
from tilewright_codegen.spec.reader import shipped_folder
from tilewright_codegen.targets import find_target

SPECS = ("few_rows", "few_rows_weights", "widened_weights", "weights", "hopper", "nvidia", "amd", "gpu_general")
LAYER = "n=6144 k=4096 dtype=bf16 weight=u4 group=128 zeros=1"


@pytest.fixture(scope="module")
def lib():
    return tilewright_codegen.on_demand([shipped_folder() / f"gemm/{name}.yaml" for name in SPECS], targets="sm_90a")


@pytest.mark.parametrize("target", ["sm_90a", "gfx942"])
def test_a_weight_is_streamed_past_few_rows_and_widened_for_many(lib, target):
    assert {lib.select(f"gemm m={m} {LAYER}", target).kernel for m in (1, 16, 64)} == {"few_rows"}
    many = lib.choose(f"gemm m=4096 {LAYER}", target)
    assert many.instance.tile["widen"]
    assert many.solution.workspace_bytes == 6144 * 4096 * 2


def test_no_weight_is_widened_past_the_limit_or_for_batch_invariance(lib):
    assert "widen" not in lib.select("gemm m=8192 n=262144 k=4096 dtype=bf16 weight=u4", "sm_90a").tile
    assert "widen" not in lib.select(f"gemm m=8192 {LAYER}", "sm_90a", batch_invariant=True).tile


def test_a_widened_tile_shares_the_kernel_of_a_dense_one(lib):
    def main_symbols(instances):
        solutions = (lib.blueprint(each.name).solution() for each in instances)
        return {each.launches[each.main].kernel.symbol for each in solutions}

    plain = [each for each in lib.instances(kernel="hopper", dtype="bf16") if "epilogue" not in each.name]
    widened = main_symbols(each for each in plain if each.weight == "u4")
    assert widened
    assert widened <= main_symbols(each for each in plain if each.layout == "rcr")


@pytest.mark.parametrize(
    "line", ["m=1 n=4096 k=4096 layout=rcr", "m=8 n=1024 k=1024", "m=4096 n=1 k=4096", "m=2 n=4099 k=4099 dtype=f16"]
)
def test_it_takes_thin_products_in_f32_and_unaligned_ones(lib, line):
    assert lib.select(f"gemm {line}", "sm_90a").kernel == "few_rows"


def test_a_thin_product_that_memory_bounds_stays_with_hopper(lib):
    assert lib.select("gemm m=32 n=6504 k=1192 dtype=f16", "sm_90a").kernel == "hopper"


@pytest.mark.parametrize("layout", ["rrr", "rcr"])
def test_a_small_tile_takes_a_small_product_only(lib, layout):
    def is_small(sizes, **options):
        return "small" in lib.select(f"gemm {sizes} dtype=bf16 layout={layout}", "sm_90a", **options).tile

    assert is_small("m=16 n=256 k=128")
    assert not is_small("m=16 n=256 k=128", batch_invariant=True)
    assert not is_small("m=16 n=256 k=128 lda=134217728")
    assert not is_small("m=64 n=8192 k=1024")
    assert not is_small("m=16 n=256 k=128 batch=70000")


def test_it_never_takes_a_deep_aligned_16_bit_product_from_hopper(lib):
    for m, n, batch, layout in itertools.product((1, 8), (8, 1024), (1, 512), ("rrr", "rcr", "crr")):
        line = f"gemm m={m} n={n} k=16384 batch={batch} dtype=f16 layout={layout}"
        assert "few_rows" not in {each.kernel for each in lib.candidates(line, "sm_90a")}, line


@pytest.mark.parametrize(
    ("target", "family", "weight", "keys", "message"),
    [
        ("cpu-avx2", "few_rows", "", {}, "few_rows is for GPUs"),
        ("gfx906", "few_rows", "u4", {}, "only on a matrix instruction"),
        ("gfx942", "few_rows", "u4", {"n": 32}, "n: 32 is not a multiple of 64"),
        ("sm_80", "few_rows", "u4", {"k": 128}, "k: 128 is not a multiple of 256"),
        ("sm_80", "few_rows", "u4", {"k": 4096}, "registers"),
        ("sm_80", "few_rows", "", {"group": 64}, "group is for quantised weights"),
        ("sm_80", "few_rows", "u4", {"only_unaligned": True}, "only_unaligned is for a dense B"),
        ("sm_80", "few_rows", "u4", {"small": True}, "small is for a dense gemm"),
        ("sm_80", "few_rows", "", {"small": True, "threads": 128}, "so k would be 128"),
        ("sm_80", "few_rows", "", {"small": True, "m": 32}, "finishes at most 4 outputs"),
        ("gfx1100", "few_rows", "", {"small": True, "n": 128, "k": 64, "threads": 128}, "gfx1100 has none"),
        ("sm_90a", "hopper", "", {"widen": True}, "widen is for a gemm with `weights`"),
    ],
)
def test_an_impossible_tile_says_why(target, family, weight, keys, message):
    tile = {"m": 16, "n": 64, "k": 256} | keys
    with pytest.raises(Impossible, match=message):
        derive(Request(find_target(target), "gemm", family, "f16", "f16", "rrr", "mnk_padding", tile, weight=weight))
