import numpy as np
import pytest

import tilewright
from tilewright.select.tuning import Record, append_record
from tilewright_codegen import build, emulate, on_demand

SPEC = """
{version: 1, op: gemm, kernel: cpu_packed, targets: cpu, dtypes: [f32, f16], specializations: mnk_padding,
 tiles: [{m: 1024, n: 1024, k: 256, repack: true}, {m: 16, n: 2048, k: 256}, {m: 96, n: 256, k: 256}]}
---
{version: 1, op: gemm, kernel: block_mma, targets: gfx942, dtypes: f16, tiles: [{m: 64, n: 64, k: 32}]}
"""
FEW_ROWS = "gemm m=2 n=512 k=300"


@pytest.fixture
def trimmed(tmp_path):
    def make(*lines, targets="cpu", **options):
        (tmp_path / "workload.txt").write_text("\n".join(lines))
        files = tmp_path / "spec.yaml", tmp_path / "lib"
        return tilewright.load(build(*files, targets=targets, workload=tmp_path / "workload.txt", **options))

    (tmp_path / "spec.yaml").write_text(SPEC)
    return make


def integers(*shape):
    return np.random.default_rng(shape).integers(-5, 6, shape).astype("f")


def test_a_workload_keeps_its_choices_and_a_fallback_for_its_types(trimmed, tmp_path):
    library = trimmed(FEW_ROWS)
    chosen, fallback = sorted(library.instances(), key=lambda instance: instance.repack)
    assert library.select(FEW_ROWS).name == chosen.name == on_demand(tmp_path / "spec.yaml").select(FEW_ROWS).name
    assert (fallback.repack, fallback.dtype) == (True, "f32")
    a, b = integers(70, 66)[::2, ::-3], integers(45, 44)[:, ::2].T
    np.testing.assert_array_equal(library.gemm(a, b), a @ b)


def test_a_tuned_choice_is_kept_and_needs_the_tuning_file_no_more(trimmed, tmp_path):
    whole = on_demand(tmp_path / "spec.yaml")
    loser = next(each.name for each in whole.candidates(FEW_ROWS)[1:] if not each.repack)
    append_record(tmp_path / "db", Record(whole.plan(FEW_ROWS).device.name, tilewright.parse_problem(FEW_ROWS), loser))
    assert trimmed(FEW_ROWS, db=tmp_path / "db").select(FEW_ROWS).name == loser


def test_a_static_instance_accepts_only_its_own_problem(trimmed):
    library = trimmed(FEW_ROWS, static=True)
    static = library.select(FEW_ROWS)
    assert tilewright.parse_problem(static.static) == tilewright.parse_problem(FEW_ROWS)
    a, b = integers(3, 301), integers(300, 512)
    np.testing.assert_array_equal(library.gemm(a[:2, :300].copy(), b, instance=static.name), a[:2, :300] @ b)
    for other in (a[:, :300].copy(), a[:2, :300]):
        with pytest.raises(tilewright.UnservedError, match="it was compiled for"):
            library.gemm(other, b, instance=static.name)
        np.testing.assert_array_equal(library.gemm(other, b), other @ b)


def test_a_static_gpu_instance_is_right_in_the_emulator(trimmed):
    line = "gemm m=128 n=64 k=96 dtype=f16"
    library = emulate(trimmed(line, targets="gfx942", static=True))
    a, b = integers(128, 96).astype("e"), integers(96, 64).astype("e")
    assert library.select(line).static
    np.testing.assert_array_equal(library.gemm(a, b), a.astype("f") @ b)


def test_a_problem_warns_where_one_target_lacks_it_and_fails_where_all_do(trimmed):
    with pytest.warns(tilewright.TilewrightWarning, match="not served on gfx942"):
        assert trimmed(FEW_ROWS, targets=["cpu", "gfx942"]).targets[0].startswith("cpu")
    with pytest.raises(tilewright.UnservedError, match="dtype=bf16"):
        trimmed(FEW_ROWS, f"{FEW_ROWS} dtype=bf16")


def test_static_needs_a_workload(tmp_path):
    with pytest.raises(tilewright.ArgumentError, match="--workload"):
        build(out=tmp_path, static=True)


def test_a_static_convolution_and_its_fallback_are_right(tmp_path):
    torch = pytest.importorskip("torch")
    problem = tilewright.parse_problem("conv n=1 c=4 k=6 image=9x8 filter=3x3 pad=1")
    library = tilewright.load(build(out=tmp_path, targets="cpu", workload=[problem], static=True))
    assert library.select(problem).static
    assert len(library.instances()) == 2
    x, w = torch.tensor(integers(1, 4, 9, 8)), torch.tensor(integers(6, 4, 3, 3))
    for stride in (1, 2):
        assert torch.equal(library.conv(x, w, stride, 1), torch.nn.functional.conv2d(x, w, None, stride, 1))


def test_a_log_from_the_cpu_also_keeps_what_a_gpu_runs_on_aligned_arrays(trimmed, tmp_path):
    (tmp_path / "spec.yaml").write_text(
        "{version: 1, op: gemm, kernel: block_mma, targets: gfx942, dtypes: f16, specializations: mnk_padding, "
        "tiles: [{m: 64, n: 64, k: 32}, {m: 64, n: 64, k: 32, vector: 1}]}"
    )
    line = "gemm m=512 n=512 k=512 dtype=f16"
    with pytest.warns(tilewright.TilewrightWarning, match="align=2"):
        library = trimmed(f"{line} align_b=2", targets="gfx942")
    assert library.select(line).tile["vector"] == 8
    assert library.select(f"{line} align_b=2").tile["vector"] == 1


def test_dtype_gives_the_type_of_a_table(trimmed):
    assert {each.dtype for each in trimmed("m,n,k", "2,512,300", dtype="f16").instances()} == {"f16"}
