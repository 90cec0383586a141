"""No emulator runs `hopper`. So a TF32 kernel is held to its twin in f16, whose steps have the same bytes."""

import pytest

import tilewright_codegen

TFLOAT32 = 11  # of CUtensorMapDataType


@pytest.fixture(scope="module")
def twins(tf32_spec, tmp_path_factory):
    """The spec, and one with the same tiles in f16 and twice their k."""
    spec, twin = (tmp_path_factory.mktemp("twin") / "spec.yaml" for _ in range(2))
    spec.write_text(tf32_spec)
    text = tf32_spec.replace("k: 64", "k: 128").replace("k: 32", "k: 64").replace("precision: tf32", "")
    twin.write_text(text.replace("[f32]", "[{in: f16, out: f32}]"))
    return spec, twin


def test_shared_memory_and_wgmmas_descriptors_are_the_twins(twins):
    def layout(blueprint):
        tile = blueprint.design.shape
        starts = [[x.offset(64, k) for k in range(0, tile.k, tile.instruction_k)] for x in (tile.a, tile.b)]
        places = tile.ring_offset, tile.b_offset, tile.stage_bytes, tile.stages, tile.slots, tile.staging
        return starts, places, tile.a.descriptor, tile.b.descriptor, tile.threads

    ours, theirs = (tilewright_codegen.check(each).instances.values() for each in twins)
    assert len(ours) == 5
    assert [*map(layout, ours)] == [*map(layout, theirs)]


def in_bytes(argument):
    """A tensor map, with its innermost axis counted in bytes."""
    inputs = dict(argument.value)
    size = {1: 2, 2: 4, TFLOAT32: 4}[inputs.pop("data_type")]
    for key in {"dims", "box"} & set(inputs):
        inputs[key] = inputs[key][0] * size, *inputs[key][1:]
    return inputs | {"channels_per_pixel": inputs.get("channels_per_pixel", 0) * size}


@pytest.mark.parametrize("line", ["gemm m=300 n=520 layout=rcr k=", "conv n=3 k=72 image=9x14 filter=3 layout=nhwc c="])
def test_tma_moves_the_twins_bytes_and_rounds_only_the_inputs(twins, line):
    ours, theirs = (tilewright_codegen.on_demand(each) for each in twins)
    problems = f"{line}260 precision=tf32", f"{line}520 dtype=f16 out_dtype=f32"
    op = line.split()[0]
    for instances in zip(ours.instances(op=op), theirs.instances(op=op), strict=True):
        parameters = {"cluster_m": 2, "cluster_n": 1, "split_k": 1}
        launch, twin = (
            lib.choose(problem, instance=each, parameters=parameters).solution.launches[0]
            for lib, problem, each in zip((ours, theirs), problems, instances, strict=True)
        )
        maps, twin_maps = (
            {x.name: x for x in each.arguments if x.type == "tensor_map" and x.buffer} for each in (launch, twin)
        )
        assert {name: in_bytes(x) for name, x in maps.items()} == {name: in_bytes(x) for name, x in twin_maps.items()}
        assert {name for name, x in maps.items() if x.value["data_type"] != TFLOAT32} == {"out_map"}
        assert (launch.grid, launch.shared_bytes) == (twin.grid, twin.shared_bytes)


def test_the_driver_has_that_number_for_tf32():
    driver = pytest.importorskip("cuda.bindings.driver")
    assert driver.CUtensorMapDataType.CU_TENSOR_MAP_DATA_TYPE_TFLOAT32 == TFLOAT32
