"""`verify`'s cases in the emulator, on a sample that takes each branch of the templates, and on each kind of GPU."""

import json

import numpy as np
import pytest

import tilewright_codegen
from tilewright import UnservedError
from tilewright.ops.experts.problem import GPT_OSS_GATE
from tilewright_codegen.measure.opening import Source
from tilewright_codegen.measure.verification import Options, verify

HALVES = {"formula": "silu(gate) * up"}
PAIRS = {"formula": GPT_OSS_GATE, "operands": {"limit": "scalar", "alpha": "scalar"}, "gating": "pairs"}
SKIP = {"formula": "relu(acc + skip)", "operands": {"skip": "full"}}


def spec(target, dtype, b, tile, *, op="gemm", epilogue=None, kernel="few_rows", **keys):
    """`b` is a layout, or the codes of a weight."""
    lists = {"layouts": [b]} if b in ("rrr", "rcr") else {"weights": [b], "layouts": ["rr" + "r" * (op != "experts")]}
    lists |= {"epilogues": [epilogue]} if epilogue else {}
    tile = dict(zip("mnk", map(int, tile.split("x")), strict=True)) | {"threads": 128} | keys
    head = {"version": 1, "op": op, "kernel": kernel, "targets": [target], "specializations": ["mnk_padding"]}
    return head | lists | {"dtypes": [dtype], "tiles": [tile]}


SAMPLE = {
    "copied rows": spec("sm_90a", "bf16", "u4", "16x64x128", waves_across=2, group=64, epilogue=HALVES, repack=True),
    "groups": spec("sm_80", "f16", "u8", "8x32x256", op="grouped_gemm", repack=True),
    "experts": spec("gfx942", "bf16", "f4e2m1", "16x64x64", op="experts", epilogue=PAIRS, repack=True),
    "turns": spec("gfx942", "f16", "u4", "64x128x64", waves_across=2, repack=True),
    "row-major": spec("gfx950", "bf16", "rrr", "16x64x64", vector=4, epilogue=SKIP),
    "doubled lanes": spec("gfx1100", "f16", "f8e4m3", "16x64x64", repack=True),
    "fma along k": spec("sm_90a", "f32", "rcr", "4x8x256"),
    "fma of elements": spec("gfx1201", "f16", "rrr", "3x16x128", vector=1, only_unaligned=True),
    "small": spec("sm_90a", "f16", "rrr", "8x16x128", vector=2, small=True),
    "small along k": spec("sm_80", "bf16", "rcr", "16x32x128", small=True, epilogue=SKIP, repack=True),
    "small on amd": spec("gfx942", "bf16", "rcr", "16x16x64", small=True),
    "widened": spec("gfx942", "bf16", "u4", "32x32x32", kernel="block_mma", widen=True, epilogue=HALVES),
}


@pytest.fixture(scope="module")
def source_of(tmp_path_factory):
    def generate(name):
        folder = tmp_path_factory.mktemp("few_rows")
        (folder / "spec.yaml").write_text(json.dumps(SAMPLE[name]))
        return Source(tilewright_codegen.generate(folder / "spec.yaml", folder / "lib").folder, emulate=True)

    return generate


@pytest.mark.parametrize("name", SAMPLE)
def test_a_sample_passes(source_of, name):
    source = source_of(name)
    (instance,) = source.open().instances()
    (report,) = verify(source, [instance.name], Options(stride=3, tight=True))
    assert (report.correct, list(map(str, report.failures))) == (True, [])


def test_few_columns_run_as_the_transposed_product(source_of):
    library, random = source_of("fma along k").open(), np.random.default_rng(0)
    a, x, bias = (random.integers(-3, 4, shape).astype(np.float32) for shape in ((150, 300), (3, 300), (3,)))
    assert np.array_equal(library.gemm(a, x.T, bias=bias, target="sm_90a"), a @ x.T + bias)
    with pytest.raises(UnservedError, match="150 rows on its shorter side"):
        library.gemm(a, a.T, target="sm_90a")


def test_a_small_tile_leaves_batch_invariance_to_instances_that_take_every_m(source_of):
    library, line = source_of("small").open(), "gemm m=8 n=16 k=128 dtype=f16"
    assert library.select(line, "sm_90a").tile["small"]
    with pytest.raises(UnservedError):
        library.select(line, "sm_90a", batch_invariant=True)


def test_batch_invariant_rows_do_not_depend_on_their_number_or_place(source_of):
    library, random = source_of("turns").open(), np.random.default_rng(0)
    words = {
        name: random.integers(0, 2**32, shape, np.uint32)
        for name, shape in (("qweight", (256, 8)), ("qzeros", (16, 1)))
    }
    weight = library.import_weight("gptq_v2", **words, scales=random.random((16, 8), np.float32))
    x = random.standard_normal((50, 2048)).astype(np.float16)
    assert (
        library.choose(f"gemm m=1 n=8 k=2048 dtype=f16 {weight.storage}", "gfx942").solution.parameters["split_k"] > 1
    )
    many, few = (library.gemm(rows, weight, batch_invariant=True, target="gfx942") for rows in (x, x[45:]))
    assert np.array_equal(many[45:], few)
