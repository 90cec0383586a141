"""The launches of grouped products and of experts, checked with no GPU against a model of TMA."""

import itertools

import pytest

from tilewright_codegen import on_demand
from tilewright_codegen.compile import compile_source
from tilewright_codegen.layout import tabulate
from tilewright_codegen.targets import find_target

FAR = 2**30
LAYER = "experts tokens={} experts=128 top=8 hidden=2048 intermediate=768 dtype=bf16 layout=cc"


@pytest.fixture(scope="module")
def library(root):
    return on_demand(
        [root / "instance_specs" / op / "hopper.yaml" for op in ("grouped_gemm", "experts")], targets="sm_90a"
    )


def rows_of_box(argument, row, count):
    """The byte offset of each row of a box that lies inside the map, as TMA works it out in 64 bits."""
    dims, strides, box = (argument.value[key] for key in ("dims", "strides", "box"))
    assert argument.byte_offset == 0, "TMA touches a map's start when it fills in zeros, so that must be the array's"
    assert all(0 <= stride < 2**40 and stride % 16 == 0 for stride in strides)
    places = [(FAR - count + line, row + count, FAR) for line in range(box[1])]
    inside = [place for place in places if all(at < size for at, size in zip(place, dims[1:], strict=True))]
    return [sum(at * stride for at, stride in zip(place, strides, strict=True)) % 2**64 for place in inside]


@pytest.mark.parametrize(
    ("keys", "name", "pitch"),
    [("m=100 n=200 k=64 layout=rcr", "out_map", 400), ("m=72 n=200 k=100 layout=crr form=weights", "a_map", 144)],
)
def test_a_ragged_box_has_its_groups_rows_and_no_others(library, keys, name, pitch):
    launches = library.choose(f"grouped_gemm {keys} groups=3 dtype=bf16", "sm_90a").solution.launches
    (argument,) = (each for each in launches[-1].arguments if each.name == name)
    for row, count in [(0, 0), (0, 1), (37, 15), (84, 16), (99, 1), (100, 0)]:
        assert rows_of_box(argument, row, count) == [pitch * each for each in range(row, row + count)]


@pytest.mark.parametrize(("tokens", "height"), [(8, 16), (4096, 128)])
def test_a_layer_takes_four_launches_and_a_tile_that_fits_its_groups(library, tokens, height):
    choice = library.choose(LAYER.format(tokens), "sm_90a")
    assert choice.instance.tile["m"] == height
    assert ["gather" in launch.symbol for launch in choice.solution.launches] == [False, True, False, False]


@pytest.mark.parametrize("tokens", [8, 4096])
def test_gathered_pieces_land_where_tma_would_put_them(library, tokens):
    design = library.blueprint(library.choose(LAYER.format(tokens), "sm_90a").instance.name).design.gate_up.design
    tile, pieces = design.shape, design.shape.k // 8
    apart, panels = 128 // pieces, tile.a.panels
    first = tabulate(lambda row, piece: design.view.gathered_at(tile, row, piece), apart, pieces)
    for row, piece in itertools.product(range(tile.m), range(pieces)):
        assert first[row % apart, piece] + row // apart * apart * panels.line_bytes == panels.address(row, 8 * piece)


def test_a_layers_kernels_compile_without_spills_or_serialized_wgmma(library):
    pytest.importorskip("cuda.bindings.nvrtc")
    solution = library.blueprint(library.choose(LAYER.format(8), "sm_90a").instance.name).solution()
    launch = solution.launches[solution.main]
    binary = compile_source(launch.source(), find_target("sm_90a"))
    assert binary.kernels[launch.kernel.symbol].resources.spill_bytes == 0
    assert "C75" not in binary.assembly
    assert "cp.async.mbarrier.arrive.noinc" in binary.assembly
