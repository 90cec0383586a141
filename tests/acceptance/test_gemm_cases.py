"""GEMMs that must be exact on integers in [-5, 5], among them those that other libraries got wrong.

They run on the CPU, and on `block_mma`: on a GPU if there is one, else in the emulator.
"""

import functools

import numpy as np
import pytest
import yaml

import tilewright
import tilewright_codegen
from tilewright.devices import native_targets
from tilewright_codegen.measure.verification.guarded import GuardedCheck

GPUS = [target for target in native_targets() if not target.startswith("cpu")]
GPU_TILES = [
    ("f32", {"m": 128, "n": 128, "k": 16, "vector": 4}),
    ("f32", {"m": 256, "n": 128, "k": 16, "vector": 4}),
    ("i8", {"m": 128, "n": 128, "k": 64, "vector": 16}),
    ("f16", {"m": 128, "n": 128, "k": 32, "vector": 8}),
]
I8_TO_I8 = {"in": "i8", "out": "i8"}


def spec(family, target, dtypes, tiles, layouts=("rcr",), specialization="mnk_padding"):
    keys = {"targets": [target], "dtypes": dtypes, "layouts": list(layouts), "specializations": [specialization]}
    return {"version": 1, "name": "acceptance", "op": "gemm", "kernel": family, **keys, "tiles": tiles}


def cpu_specs():
    return [
        spec(
            "cpu_packed",
            "cpu",
            ["f32", "f16", "bf16", "i8", I8_TO_I8],
            [{"m": 1024, "n": 1024, "k": 256, "repack": True}],
        ),
        spec("cpu_packed", "cpu", ["f32"], [{"m": 16, "n": 2048, "k": 256}], ["rrr", "rcr"]),
    ]


def gpu_specs(target):
    found = []
    for dtype, tile in GPU_TILES:
        found.append(spec("block_mma", target, [dtype], [{**tile, "threads": 256}], specialization="default"))
        found.append(spec("block_mma", target, [dtype], [{**tile, "threads": 256, "vector": 1}]))
    found.append(spec("block_mma", target, ["f16"], [{"m": 32, "n": 32, "k": 16, "threads": 64, "vector": 8}], ["rrr"]))
    found.append(spec("block_mma", target, ["bf16"], [{"m": 64, "n": 64, "k": 32, "repack": True}], ["rrr"]))
    found.append(spec("block_mma", target, [I8_TO_I8], [{"m": 64, "n": 64, "k": 64, "vector": 1}]))
    return found


@pytest.fixture(scope="module", params=["cpu", GPUS[0] if GPUS else "gfx942"])
def library(request, tmp_path_factory):
    folder, target = tmp_path_factory.mktemp("acceptance"), request.param
    (folder / "spec.yaml").write_text(yaml.safe_dump_all(cpu_specs() if target == "cpu" else gpu_specs(target)))
    if target == "cpu" or GPUS:
        return tilewright.load(tilewright_codegen.build(folder / "spec.yaml", folder / "lib"))
    return tilewright_codegen.emulate(tilewright_codegen.generate(folder / "spec.yaml", folder / "lib"))


@functools.lru_cache(maxsize=1)
def check_of(problem):
    check = GuardedCheck(problem)
    assert check.expected.exact
    return check


def assert_exact_on_every_instance(library, line, check=None):
    """Gives the instances that accept the problem, of which there must be one."""
    problem = tilewright.parse_problem(line)
    instances = library.candidates(problem)
    assert instances
    for instance in instances:
        assert (check or check_of(problem))(library.plan(problem, instance=instance)).fault is None, instance.name
    return instances


@pytest.mark.parametrize("dtype", ["f32", "i8", "f16"])
@pytest.mark.parametrize(("sizes", "kind"), [("m=512 n=512 k=128", "default"), ("m=129 n=129 k=67", "mnk_padding")])
def test_the_classic_sizes(library, dtype, sizes, kind):
    ran = assert_exact_on_every_instance(library, f"gemm {sizes} dtype={dtype} layout=rcr")
    tiles = library.instances(kernel="block_mma", dtype=dtype, layout="rcr", specialization=kind)
    assert {each for each in tiles if each.out_dtype != "i8"} <= set(ran)


@pytest.mark.parametrize("dtype", ["f32", "i8", "f16"])
@pytest.mark.parametrize(
    "words",
    [
        "m=128 n=1024 k=3 layout=rcr",
        "m=1024 n=128 k=1 layout=rcr",
        "m=256 n=256 k=4097 layout=rcr",
        "m=2 n=4 k=3 layout=rcc",
        "m=128 n=128 k=0 layout=rcr beta=0.5",
        "m=256 n=128 k=64 layout=rcr beta=0",  # out holds NaN before the call
        "m=33 n=40 k=64 layout=rcr align_a=1 bias=1",  # A and the bias start one element into their buffers
    ],
)
def test_sizes_that_others_got_wrong(library, dtype, words):
    assert_exact_on_every_instance(library, f"gemm {words} dtype={dtype}")


def test_column_major_2x4x3(library):
    assert_exact_on_every_instance(library, "gemm m=2 n=4 k=3 dtype=bf16 layout=ccc")


def test_65536_batches(library):
    assert_exact_on_every_instance(library, "gemm m=16 n=16 k=8 batch=65536 dtype=f16 layout=rrr")


def test_an_i8_sum_of_200_is_200_in_i32_and_saturates_in_i8(library):
    for out_dtype, wanted in (("i32", 200), ("i8", 127)):
        line = f"gemm m=128 n=128 k=64 dtype=i8 out_dtype={out_dtype} layout=rcr"
        a = np.where(np.arange(64) < 8, 5, 0)
        check = GuardedCheck(tilewright.parse_problem(line), a=a, b=np.int8(5))
        assert (check.expected.rounded == wanted).all()
        assert_exact_on_every_instance(library, line, check)


def test_only_contiguous_axes_need_alignment(library):
    line = "gemm m=1471 n=256 k=512 dtype=f16 layout=rrr"
    for instance in assert_exact_on_every_instance(library, line):
        if instance.kernel == "block_mma" and instance.tile["vector"] == 8:
            assert len(library.choose(line, instance=instance, parameters={"split_k": 1}).solution.launches) == 1
            return
    assert not library.instances(kernel="block_mma")
