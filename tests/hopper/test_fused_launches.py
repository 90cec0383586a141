"""The launches of residuals, of gates and of a B in parts, checked with no GPU."""

import pytest

from tilewright import UnservedError
from tilewright_codegen import on_demand

SPEC = """
defaults: {version: 1, op: gemm, kernel: hopper, layouts: [rcr], specializations: [mnk_padding], repack: true}
---
name: sixteen
dtypes: [f16]
tiles: [{m: 128, n: 128, k: 64}]
---
name: eight
dtypes: [i8]
tiles: [{m: 128, n: 128, k: 128}]
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("hopper") / "spec.yaml"
    path.write_text(SPEC)
    return on_demand(path, targets="sm_90a")


def launches(library, keys):
    return library.choose(f"gemm m=200 k=64 dtype=f16 layout=rcr {keys}", "sm_90a").solution.launches


def arguments_of(launch):
    return {argument.name: argument for argument in launch.arguments}


@pytest.mark.parametrize(
    ("keys", "fetches"),
    [
        ("operands=skip:full:f16", True),
        ("operands=skip:full:f32", False),
        ("operands=skip:full:f16:0x1x200", False),
        ("operands=skip:full:f16::8", False),
        ("operands=skip:full:f16 beta=1", False),
        ("operands=skip:full:f16 ldc=260", False),
    ],
)
def test_tma_fetches_only_an_operand_that_lies_as_the_staged_output(library, keys, fetches):
    (launch,) = launches(library, f'n=256 epilogue="acc + skip" {keys}')
    arguments = arguments_of(launch)
    assert arguments["fetches"].value == bool(arguments["fetched_map"].buffer) == fetches


def test_pairs_contiguous_in_k_run_the_kernel_of_halves(library):
    (halves,), (pairs,) = (
        launches(library, f'n=400 epilogue="gate * up" gating={each}') for each in ("halves", "pairs")
    )
    assert halves.symbol == pairs.symbol
    for launch, up_offset, pitch in [(halves, 200 * 128, 128), (pairs, 128, 256)]:
        up = arguments_of(launch)["up_map"]
        assert (up.byte_offset, up.value["strides"][0], up.value["dims"][1]) == (up_offset, pitch, 200)


def test_parts_of_whole_tiles_are_read_in_place_and_others_joined(library):
    (launch,) = launches(library, "n=424 parts=256x128x40")
    arguments = arguments_of(launch)
    assert [arguments[f"b_{name}map"].buffer for name in ("", "second_", "third_", "edge_")] == ["b", "b1", "b2", "b2"]
    assert (arguments["b_second_col"].value, arguments["b_third_col"].value) == (256, 384)
    _, product = launches(library, "n=424 parts=40x256x128")
    assert arguments_of(product)["b_map"].buffer == "workspace"
    assert arguments_of(product)["b_second_col"].value == 424


def test_i8_sums_that_could_overflow_are_refused(library):
    assert library.choose("gemm m=8 n=8 k=131056 dtype=i8 layout=rcr", "sm_90a")
    with pytest.raises(UnservedError):
        library.choose("gemm m=8 n=8 k=131072 dtype=i8 layout=rcr", "sm_90a")
