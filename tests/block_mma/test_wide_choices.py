"""What the shipped specs choose for f32, TF32 and f64, by the kind of problem."""

import pytest

import tilewright_codegen

SPECS = "amd", "gpu_f32", "gpu_f64", "gpu_general", "gpu_tf32", "nvidia"


@pytest.fixture(scope="module", params=["sm_89", "gfx942"])
def choose(root, request):
    lib = tilewright_codegen.on_demand(
        [root / f"instance_specs/gemm/{each}.yaml" for each in SPECS], targets=request.param
    )
    return lambda line: lib.choose(f"gemm {line}", request.param)


def copies(choice):
    return any("repack" in launch.symbol for launch in choice.solution.launches)


@pytest.mark.parametrize("layout", ["rrr", "rcr", "crr", "ccr"])
def test_a_small_unaligned_product_is_not_copied_first(choose, layout):
    assert not copies(choose(f"m=301 n=299 k=303 layout={layout}"))


def test_a_small_output_is_spread_over_many_units(choose):
    tile = choose("m=72 n=128 k=576 layout=rcr").instance.tile
    assert tile["m"] * tile["n"] <= 512


def test_an_odd_count_of_outputs_keeps_wide_loads(choose):
    choice = choose("m=1024 n=50257 k=768 layout=rcr")
    assert choice.instance.tile["vector_b"] == 4
    assert not copies(choice)


@pytest.mark.parametrize("layout", ["rrr", "rcr", "crr"])
def test_a_large_aligned_product_keeps_the_large_tile(choose, layout):
    instance = choose(f"m=8192 n=8192 k=4096 layout={layout}").instance
    assert (instance.tile["m"], instance.tile["n"], instance.repack) == (128, 128, False)


@pytest.mark.parametrize("types", ["precision=tf32", "dtype=f64"])
def test_few_rows_take_a_low_tile_even_where_memory_bounds_all(choose, types):
    assert choose(f"m=8 n=28672 k=4096 layout=rcr {types}").instance.tile["m"] <= 32
