"""CDNA's pipelined main loops: their results in the emulator, their assembly, and faults planted in them."""

import functools
import random
import re

import pytest

import tilewright
import tilewright_codegen
from tilewright_codegen.compile import CompileError, compile_source
from tilewright_codegen.contract import Impossible
from tilewright_codegen.emulator import KernelFault
from tilewright_codegen.emulator.kernel import EmulatedKernel
from tilewright_codegen.inspect import describe
from tilewright_codegen.inspect.conflicts import trace_block
from tilewright_codegen.inspect.main_loop import find_main_loop
from tilewright_codegen.measure.verification.guarded import GuardedCheck
from tilewright_codegen.targets import find_target


def check(library, words, **parameters):
    """Runs the library's one instance inside guard zones, against the reference."""
    (instance,) = library.instances()
    types = f"dtype={instance.dtype} out_dtype={instance.out_dtype} layout={instance.layout}"
    problem = tilewright.parse_problem(f"{instance.op} {words} {types}")
    plan = library.plan(problem, instance.target, parameters=parameters)
    assert not GuardedCheck(problem, "integer", tight=True, seed=1)(plan, 1).fault, words


@pytest.mark.parametrize(
    ("target", "types", "layout", "tile", "keys"),
    [
        ("gfx942", "f16", "rrr", "64x64x64", {"pipeline": "interleaved"}),
        ("gfx90a", "i8>i32", "ccr", "64x64x64", {"pipeline": "interleaved", "vector": 4}),
        ("gfx950", "f16", "rrr", "64x64x64", {"pipeline": "direct"}),
        ("gfx950", "bf16>f32", "ccr", "128x64x64", {"pipeline": "direct", "atom": "32x32x16"}),
    ],
)
def test_each_number_of_steps_up_to_a_full_pipeline(emulated, target, types, layout, tile, keys):
    library = emulated(target, types, layout, tile, **keys)
    for k in (0, 8, 64, 72, 128, 136, 328):
        check(library, f"m=136 n=56 k={k} batch=2")
    check(library, "m=8 n=72 k=264 beta=1 bias=1", split_k=4)  # the last split has no step


@pytest.mark.parametrize(
    ("target", "pipeline", "direction"),
    [
        ("gfx942", "interleaved", "forward"),
        ("gfx950", "direct", "backward_data"),
        ("gfx942", "interleaved", "backward_weight"),
    ],
)
def test_random_convolutions(emulated, target, pipeline, direction):
    library = emulated(target, "f16>f32", "nhwc", "64x64x64", "default", True, direction, pipeline=pipeline)
    rng = random.Random(direction)
    for _ in range(12):
        rank, groups = rng.randint(1, 3), rng.choice([1, 1, 2])
        sizes = {
            key: [rng.randint(least, most) for _ in range(rank)]
            for key, least, most in [("filter", 1, 3), ("stride", 1, 3), ("dilation", 1, 2), ("pad", 0, 2)]
        }
        reaches = zip(sizes["filter"], sizes["dilation"], strict=True)
        sizes["image"] = [(taps - 1) * step + rng.randint(1, 6 // rank) for taps, step in reaches]
        words = " ".join(f"{key}={'x'.join(map(str, values))}" for key, values in sizes.items())
        n = rng.choice([1, 3, 67] if direction == "backward_weight" else [1, 3])
        c, k = (groups * rng.choice([3, 8, 64, 69, 136]) for _ in range(2))
        check(library, f"n={n} c={c} k={k} groups={groups} {words} direction={direction}")
    words = f"n=70 c=72 k=72 image=3x4 filter=2x3 pad=1 direction={direction}"
    check(library, words, split_k=5)  # each split starts its walk in the middle
    check(library, f"n=1 c=8 k=8 image=12 filter=10 pad=4 direction={direction}")
    if direction != "backward_weight":
        with pytest.raises(tilewright.UnservedError, match="11 taps along an axis"):
            check(library, f"n=1 c=8 k=8 image=12 filter=11 direction={direction}")


@pytest.fixture(scope="module")
def shipped():
    return functools.cache(lambda target: tilewright_codegen.on_demand(targets=target))


@pytest.fixture(scope="module")
def selected(shipped, root):
    """The instance that the shipped specs give a problem, its main loop, and its operands."""
    blueprints = tilewright_codegen.check(list(root.glob("instance_specs/*/cdna_pipelined.yaml"))).instances

    def select(target, problem):
        blueprint = blueprints[shipped(target).select(problem, target).name]
        solution = blueprint.solution()
        launch = solution.launches[solution.main]
        binary = compile_source(launch.source(), target)
        resources = binary.kernels[launch.kernel.symbol].resources
        assert resources.spill_bytes == resources.scratch_bytes == 0
        return find_main_loop(binary.assembly, "hip"), blueprint.design.tiling

    return select


@pytest.mark.parametrize("target", ["gfx942", "gfx950"])
@pytest.mark.parametrize(
    ("dtype", "twin", "layout"), [("f16", "bf16", "rcr"), ("bf16", "f16", "rrr"), ("f16", "bf16", "crr")]
)
def test_a_large_gemm_spreads_its_memory_work(shipped, selected, target, dtype, twin, layout):
    problem = f"gemm m=4096 n=4096 k=4096 layout={layout} dtype="
    loop, tiling = selected(target, problem + dtype)
    assert (loop.blocks, loop.drains) == (1, 0)
    assert loop.longest_burst <= 4
    assert [x.reads.conflicts(x.swizzle, x.target) for x in (tiling.a, tiling.b)] == [0, 0]
    assert not [opcode for opcode in loop.kinds.get("vector", {}) if re.search("mov|accvgpr", opcode)]
    assert ("shared write" in loop.kinds) == (target == "gfx942")
    assert ("ds_read_b64_tr_b16" in loop.kinds["shared read"]) == (target == "gfx950" and layout != "rcr")
    names = [shipped(target).select(problem + each, target).name for each in (dtype, twin)]
    assert names[0].replace(f".{dtype}.", f".{twin}.") == names[1]


def test_a_large_convolution_keeps_its_arithmetic_out_of_the_loop(selected):
    loop, _ = selected("gfx942", "conv n=64 c=256 k=256 image=56x56 filter=3x3 pad=1 dtype=f16 layout=nhwc")
    assert loop.vector_per_matrix <= 0.5
    assert not [opcode for kind in loop.kinds.values() for opcode in kind if re.search("mul|mad", opcode)]
    assert (loop.blocks, loop.drains) == (1, 0)


def test_the_figures_tell_the_plain_loop_apart(emulated):
    library = emulated("gfx942", "f16", "rrr", "64x64x64")
    source = library.manifest.read(library.instances()[0].source).decode()
    loop = find_main_loop(compile_source(source, "gfx942").assembly, "hip")
    assert loop.blocks > 1
    assert loop.drains > 0
    assert loop.longest_burst > 4


def test_a_description_traces_the_new_instructions(emulated):
    library = emulated("gfx950", "f16", "rrr", "64x64x64", pipeline="direct")
    found = describe(tilewright.load(library.manifest.folder), library.instances()[0].name)
    assert found.bank_conflicts["main loop reads"] == found.bank_conflicts["main loop writes"] == 0
    assert found.to_json()["main_loop_order"]["order"].startswith("barrier, 4 x (G M), barrier, ")


WAIT_AND_BARRIER = r"(await_loads<4>\(\);)(\s*barrier_beside_loads<4>\(\);)(?=\s*stage = STAGE_BYTES - stage)"
OTHER_STAGE_ONCE = "walk.steps_left == 3 ? STAGE_BYTES - stage : stage"
FAULTS = {
    "no wait for a load to LDS": ("direct", WAIT_AND_BARRIER, r"\2", True),
    "a wait that misses one load": ("direct", WAIT_AND_BARRIER, r"await_loads<5>();\2", True),
    "a wait after the barrier": ("direct", WAIT_AND_BARRIER, r"\2\1", True),
    "no wait before the epilogue": ("direct", r"await_loads<0>\(\);", "", False),  # the next fence supplies one
    "a stage loaded a step early": ("direct", r"(a_loader.load\(shared \+ )stage", rf"\1({OTHER_STAGE_ONCE})", False),
    "a stage loaded while it is read": ("direct", r"barrier_beside_loads<4>\(\);(?=\s*// Load the step)", "", False),
    "a stage written while it is read": ("interleaved", r"block_barrier\(\);(?=\s*// Write the next)", "", False),
}


@pytest.mark.parametrize(("pipeline", "right", "wrong", "shows_in_assembly"), FAULTS.values(), ids=FAULTS)
def test_a_planted_fault_is_caught(emulated, pipeline, right, wrong, shows_in_assembly):
    target = "gfx950" if pipeline == "direct" else "gfx942"
    library = emulated(target, "f16", "rrr", "64x64x64", pipeline=pipeline)
    choice = library.choose("gemm m=64 n=64 k=320 dtype=f16 layout=rrr", target, parameters={"split_k": 1})
    (launch,) = choice.solution.launches
    source, planted = re.subn(right, wrong, library.manifest.read(choice.instance.source).decode())
    assert planted == 1
    with pytest.raises(KernelFault, match=r"missing (wait|barrier)"):
        trace_block(choice, launch, EmulatedKernel(source, launch.symbol, find_target(target), optimized=False))
    if shows_in_assembly:
        with pytest.raises(CompileError, match=r"outstanding at a barrier: `buffer_load_dwordx4 .* lds`"):
            compile_source(source, target)


@pytest.mark.parametrize(
    ("target", "types", "tile", "keys", "message"),
    [
        ("gfx1100", "f16", "64x64x64", {"pipeline": "interleaved"}, "needs CDNA's matrix instructions"),
        ("gfx942", "f16", "64x64x64", {"pipeline": "direct"}, "straight to LDS, which gfx942 lacks"),
        ("gfx942", "f16", "64x64x32", {"pipeline": "interleaved", "atom": "16x16x16"}, "k: 32 is a single slice"),
        ("gfx942", "f16", "64x64x64", {"pipeline": "interleaved", "stages": 2}, "has stages: 1, not 2"),
        ("gfx942", "f16", "64x64x64", {"pipeline": "interleaved", "index_bits": 64}, "needs 32-bit offsets"),
        ("gfx942", "f16", "128x128x64", {"pipeline": "interleaved", "vector": 1, "threads": 256}, "64 loads in a step"),
        ("gfx950", "f16", "64x64x64", {"pipeline": "direct", "vector": 4}, "16 bytes at a time, not 8"),
        ("gfx950", "f16", "64x64x64", {"pipeline": "direct", "k_pack_a": 8}, "has k_pack_a: 64"),
        ("gfx950", "f16", "160x128x32", {"pipeline": "direct", "threads": 64, "atom": "32x32x16"}, "320 sums"),
        ("gfx950", "i8>i32", "64x64x128", {"pipeline": "direct"}, "needs B contiguous in k"),
    ],
)
def test_what_a_pipeline_cannot_take_is_explained(blueprint, target, types, tile, keys, message):
    with pytest.raises(Impossible, match=message):
        blueprint(target, types, "rrr", tile, **keys)
