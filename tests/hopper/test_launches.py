"""The launches of the shipped instances, checked with no GPU against the driver's limits and a model of TMA."""

import copy
import itertools
import json
import math
import pickle
import random
import struct
from dataclasses import asdict, replace

import numpy as np
import pytest

import tilewright
import tilewright_codegen
from tilewright import UnservedError, parse_problem
from tilewright.manifest.launches import FORMATS, ArgumentPacker
from tilewright.select.tuning import parse_records
from tilewright_codegen.kernels.hopper.scheduler import reciprocal


@pytest.fixture(scope="module")
def library(root, tmp_path_factory):
    specs = [root / "instance_specs" / op / "hopper.yaml" for op in ("gemm", "conv")]
    return tilewright.load(tilewright_codegen.generate(specs, tmp_path_factory.mktemp("hopper")).folder)


def main_launch(choice):
    """The launch of the hopper kernel, and its arguments by name."""
    (launch,) = (each for each in choice.solution.launches if each.symbol.startswith(("hopper_gemm", "hopper_conv")))
    return launch, {argument.name: argument for argument in launch.arguments}


def random_problem(draw):
    def size():
        return draw.choice([1, 8, 64]) * int(2 ** draw.uniform(0, 8))

    if draw.random() < 0.5:
        dtype, layout = draw.choice(["f16", "bf16", "i8", "f8e4m3"]), "".join(draw.choices("rc", k=3))
        k, batch, align = draw.choice([0, *[size()] * 9]), draw.choice([1, 1, 70000]), draw.choice([16, 16, 4])
        return f"gemm m={size()} n={size()} k={k} batch={batch} dtype={dtype} layout={layout} align={align}"
    rank = draw.randint(1, 3)
    ranges = {"image": (9, 30), "filter": (1, 4), "stride": (1, 3), "pad": (0, 3), "pad_end": (0, 3)}
    axes = " ".join(f"{key}={'x'.join(str(draw.randint(*each)) for _ in range(rank))}" for key, each in ranges.items())
    direction, layout = draw.choice(["forward", "backward_data", "backward_weight"]), draw.choice(["nhwc", "nchw"])
    channels = f"c={draw.choice([3, 24, 64, 192])} k={draw.choice([5, 64, 200])}"
    return f"conv n={draw.randint(1, 9)} {channels} {axes} dtype=f16 layout={layout} direction={direction}"


def check_map(argument):
    inputs, size = argument.value, 2 ** argument.value["data_type"]
    assert argument.byte_offset % 16 == 0
    assert all(1 <= extent <= 2**32 for extent in inputs["dims"])
    assert all(0 <= stride < 2**40 and stride % 16 == 0 for stride in inputs["strides"])
    assert all(1 <= stride <= 8 for stride in inputs["element_strides"])
    box = inputs.get("box") or (inputs["channels_per_pixel"], inputs["pixels_per_column"])
    assert all(1 <= extent <= 256 for extent in box)
    assert box[0] * size == 16 << inputs["swizzle"]
    assert all(-16 <= corner < 16 for key in ("lower_corner", "upper_corner") for corner in inputs.get(key, ()))


def test_launches_keep_the_drivers_limits_and_leave_no_block_without_work(library):
    draw, checked = random.Random(5), 0
    for problem in (random_problem(draw) for _ in range(150)):
        for choice in library.choices(problem, "sm_90a")[:6]:
            launch, arguments = main_launch(choice)
            for argument in launch.arguments:
                if argument.type == "tensor_map" and argument.buffer:
                    check_map(argument)
            assert math.prod(launch.cluster) <= 8
            assert launch.grid[1:] == launch.cluster[1:]
            clusters, rest = divmod(launch.grid[0], launch.cluster[0])
            assert not rest
            assert clusters == arguments["tiles"].value or (clusters < arguments["tiles"].value and launch.grid[2] == 1)
            checked += 1
    assert checked > 500


@pytest.mark.parametrize("layout", ["rrr", "rcr", "crr"])
@pytest.mark.parametrize(("m", "n", "k"), [(8, 8, 8), (72, 4096, 4096), (10**6, 8, 512), (9000, 9000, 72), (8, 8, 0)])
def test_the_head_start_stays_inside_the_inputs_and_is_short(library, layout, m, n, k):
    problem = parse_problem(f"gemm m={m} n={n} k={k} dtype=f16 layout={layout}")
    choices = [each for each in library.choices(problem, "sm_90a") if each.instance.layout == layout]
    assert choices
    for choice, name in itertools.product(choices, "ab"):
        _, arguments = main_launch(choice)
        lines, size, pitch = (arguments[f"{name}_head_{part}"].value for part in ("lines", "bytes", "pitch"))
        assert (lines > 0) == (k > 0)
        assert not lines or (lines - 1) * pitch + size <= problem.operands[name].span()[1]
        assert lines * size <= 2**23


@pytest.mark.parametrize(("image", "copies"), [("72x72", 0), ("73x73", 1)])
def test_a_pointwise_layer_in_nchw_is_not_turned_and_its_output_is_not_copied(library, image, copies):
    choice = library.choose(f"conv n=128 c=64 k=80 image={image} filter=1x1 dtype=f16 layout=nchw", "sm_90a")
    *before, last = choice.solution.launches
    assert (choice.instance.layout, len(before), last) == ("nchw", copies, main_launch(choice)[0])


def test_a_grid_whose_lanes_pass_32_bits_has_no_head_start(library):
    line = f"gemm m=1 n=1 k=1024 batch={2**24} dtype=f16 layout=rcr stride_a=0 stride_b=0"
    name = "sm_90a.gemm.hopper.f16.rcr.mnk_padding.64x16x128.repack"
    _, arguments = main_launch(library.choose(line, instance=name, parameters={"split_k": 8}))
    assert arguments["a_head_lines"].value == arguments["b_head_lines"].value == 0


@pytest.mark.parametrize(("m", "cluster_n"), list(itertools.product([1, 40, 41, 159, 160, 161, 200, 1003], [1, 2, 4])))
def test_whole_boxes_and_one_edge_box_load_every_row_and_none_beyond(library, m, cluster_n):
    """A block waits for the bytes of exactly the rows that exist, so any other box would hang it."""
    name, parameters = (
        "sm_90a.gemm.hopper.f16.rrr.mnk_padding.160x128x64.repack",
        {"cluster_m": 1, "cluster_n": cluster_n},
    )
    _, arguments = main_launch(library.choose(f"gemm m={m} n=512 k=64 dtype=f16", instance=name, parameters=parameters))
    whole, edge = (arguments[key].value["box"][1] for key in ("a_map", "a_edge_map"))
    assert whole * cluster_n == 160
    assert sum(whole if first + whole <= m else edge for first in range(0, m, whole)) == m
    assert bool(arguments["a_edge_map"].buffer) == (m != 160)


def test_reciprocals_divide_exactly_with_the_kernels_arithmetic():
    draw = random.Random(3)
    for divisor in (1, 2, 3, 2**31 - 1, *(int(2 ** draw.uniform(0, 31)) for _ in range(300))):
        shift, multiplier = divmod(reciprocal("r", divisor).value, 2**32)
        last = (2**31 - 1) // divisor * divisor
        for index in (0, divisor - 1, divisor, last - 1, last, 2**31 - 1):
            assert ((index * multiplier >> 32) + index) % 2**32 >> shift == index // divisor


@pytest.mark.parametrize(
    ("sizes", "tile", "cluster"),
    [
        ("m=8192 n=2048 k=3200", "128x256x64.stages=3", (2, 1, 1)),  # 512 tiles would take a fifth wave in fours
        ("m=664 n=5880 k=4096", "160x128x64", (1, 2, 1)),  # five rows of tiles in pairs would take a third wave
        ("m=4600 n=8 k=5656", "64x16x128", (4, 1, 1)),  # every block reads the same B
        ("m=32 n=64 k=4096", "32x64x128", (1, 1, 8)),
    ],
)
def test_default_clusters_share_loads_where_that_costs_no_wave(library, sizes, tile, cluster):
    name = f"sm_90a.gemm.hopper.f16.rrr.mnk_padding.{tile}.repack"
    assert main_launch(library.choose(f"gemm {sizes} dtype=f16", instance=name))[0].cluster == cluster


@pytest.mark.parametrize(("sizes", "early"), [("n=4280 k=3984", 0), ("n=4280 k=512", 1), ("n=8192 k=3984", 1)])
def test_only_a_long_kernel_on_about_half_the_device_forgoes_dependent_launch(library, sizes, early):
    name = "sm_90a.gemm.hopper.f16.rrr.mnk_padding.32x64x128.repack"
    launch, _ = main_launch(library.choose(f"gemm m=24 {sizes} dtype=f16", instance=name))
    assert launch.attributes["dependent_launch"] == early


def test_scattered_output_goes_to_a_tile_with_a_multiprocessor_to_itself(library):
    """Two small blocks on one take turns to store, and took half as long again."""
    assert library.choose("gemm m=2298 n=3726 k=6 dtype=f16", "sm_90a").instance.tile["resident"] == 1


@pytest.mark.parametrize(("c", "columns"), [(3, 7 * 32), (8, 7 * 64), (16, 49 * 32), (96, 49 * 96)])
def test_backward_weight_pads_few_channels_to_whole_panels(library, c, columns):
    problem = (
        f"conv n=2 c={c} k=64 image=40x40 filter=7x7 stride=2 pad=3 direction=backward_weight dtype=f16 layout=nhwc"
    )
    name = (
        f"sm_90a.conv_backward_weight.hopper.f16.nhwc.{'odd_c' if c <= 8 else 'default'}.64x224x64.sliced=true.repack"
    )
    choice = library.choose(problem, instance=name)
    assert main_launch(choice)[1]["n"].value == columns
    writers = [each.symbol for each in choice.solution.launches if any(at.buffer == "out" for at in each.arguments)]
    assert writers == [choice.solution.launches[-1].symbol]
    assert writers[0].startswith("reduce") == (c == 96)


@pytest.mark.parametrize(
    ("layout", "by_tma"),
    [("n=64", True), ("n=60 ldc=64", False), ("n=64 ldc=68", False), ("n=64 align_c=8", False), ("n=64 incc=2", False)],
)
def test_tma_stores_only_rows_that_start_and_end_on_16_bytes(library, layout, by_tma):
    _, arguments = main_launch(library.choose(f"gemm m=64 k=64 {layout} dtype=f16", "sm_90a"))
    assert arguments["tma_out"].value == by_tma
    assert bool(arguments["out_map"].buffer) == by_tma


def test_long_thin_products_split_k_unless_batch_invariant(library):
    problem = "gemm m=8 n=1024 k=16384 dtype=f16"
    choice = library.choose(problem, "sm_90a")
    assert math.prod(main_launch(choice)[0].grid) >= 64
    for each in library.choices(problem, "sm_90a", batch_invariant=True):
        assert each.solution.parameters["split_k"] == each.solution.parameters.get("slices", 1) == 1


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"split_k": 9}, "split_k is 9"),
        ({"split_k": 7}, "6 steps of k cannot be cut into 7"),
        ({"cluster_m": 3}, "cluster_m is 3"),
        ({"cluster_m": 4, "split_k": 3}, "at most 8"),
    ],
)
def test_parameters_that_would_hang_or_fault_are_refused(library, parameters, message):
    name = "sm_90a.gemm.hopper.f16.rrr.mnk_padding.64x128x64.repack"
    with pytest.raises(UnservedError, match=message):
        library.choose("gemm m=256 n=256 k=384 dtype=f16", instance=name, parameters=parameters)


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ("groups=2", "one group"),
        ("stride=9", "stride 9"),
        ("pad=17", "corners -17"),
        ("stride=2 dilation=2 direction=backward_data", "not both"),
    ],
)
def test_convolutions_beyond_tma_are_refused(library, sizes, message):
    with pytest.raises(UnservedError, match=message):
        library.choose(f"conv n=1 c=128 k=64 image=40x40 filter=3x3 {sizes} dtype=f16 layout=nhwc", "sm_90a")


@pytest.mark.parametrize(
    ("size", "stride", "dilation", "pad"), list(itertools.product([1, 2, 5], [1, 2, 3], [1, 2], [0, 3]))
)
def test_an_im2col_map_visits_each_window_once(library, size, stride, dilation, pad):
    axes = f"image=12x17 filter=3x{size} stride=2x{stride} dilation=1x{dilation} pad=1x{pad} pad_end=0x1"
    problem = parse_problem(f"conv n=1 c=64 k=64 {axes} dtype=f16 layout=nhwc")
    inputs = main_launch(library.choose(problem, "sm_90a"))[1]["a_map"].value
    last = inputs["dims"][1] - 1 + inputs["upper_corner"][0]
    visited = np.arange(inputs["lower_corner"][0], last + 1, inputs["element_strides"][1])
    windows = [start for start in range(-pad, 18, stride) if start + (size - 1) * dilation < 18]
    assert visited.tolist() == windows


@pytest.mark.parametrize(
    ("sizes", "is_streamed"),
    [("m=64", True), ("m=64 batch=3", True), ("m=64 batch=3 stride_b=0", False), ("m=136", False)],
)
def test_l2_gives_up_first_only_a_b_that_is_read_about_once(library, sizes, is_streamed):
    name = "sm_90a.gemm.hopper.f16.rrr.mnk_padding.64x128x64.repack"
    _, arguments = main_launch(library.choose(f"gemm {sizes} n=4096 k=512 dtype=f16", instance=name))
    assert arguments["b_policy"].value == (0x12F00000 if is_streamed else 0x10000000)


def test_small_tiles_on_aligned_rows_load_alone(library):
    name = "sm_90a.gemm.hopper.bf16.rcr.mnk_padding.128x144x64.repack"
    launch, _ = main_launch(library.choose("gemm m=1568 n=1416 k=10560 dtype=bf16 layout=rcr", instance=name))
    assert launch.cluster == (1, 1, 1)


def test_default_slices_run_in_one_wave(library):
    name = "sm_90a.gemm.hopper.f16.rrr.mnk_padding.128x256x64.sliced=true"
    launch, arguments = main_launch(library.choose("gemm m=512 n=1024 k=65536 dtype=f16", instance=name))
    assert math.prod(launch.grid) == arguments["tiles"].value * math.prod(launch.cluster) == 128


def test_the_shipped_table_names_instances_and_parameters_that_apply(library, root):
    records, damaged = parse_records((root / "instance_specs/tuning/h100.jsonl").read_bytes())
    ours = [record for _, record in records if ".hopper." in record.instance]
    assert not damaged
    assert len(ours) > 100
    for record in ours:
        choice = library.choose(record.problem, "sm_90a")
        assert (choice.reason, choice.instance.name) == ("shipped", record.instance)
        assert choice.solution.parameters == record.parameters


def test_packed_arguments_are_those_that_a_reader_sees(library):
    problem = "conv n=2 c=3 k=64 image=9x9 filter=3 stride=2 dtype=f16 layout=nchw bias=1"
    launches, addresses = library.choose(problem, "sm_90a").solution.launches, tuple(at << 32 for at in range(1, 6))
    assert len(launches) > 1
    for launch in launches:
        content = ArgumentPacker(launch)(addresses)
        for each in launch.arguments:
            address = 0 if each.slot is None else addresses[each.slot] + each.byte_offset
            wanted = {"pointer": address, "tensor_map": bytes(128)}.get(each.type, each.value)
            assert struct.unpack_from(FORMATS[each.type], content, each.offset) == (wanted,), each
        assert ArgumentPacker(replace(launch))(addresses) == content


def test_a_launch_is_a_plain_record(library):
    problem = "conv n=2 c=8 k=64 image=9x9 filter=3 dtype=f16 layout=nhwc"
    for launch in library.choose(problem, "sm_90a").solution.launches:
        assert pickle.loads(pickle.dumps(launch)) == copy.deepcopy(launch) == launch
        assert type(launch.arguments) is tuple
        assert replace(launch, arguments=launch.arguments[:-1]) != launch
        assert list(json.loads(json.dumps(asdict(launch)))) == list(launch.to_json())
