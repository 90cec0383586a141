import numpy as np
import pytest

import tilewright
from tilewright_codegen import build, on_demand
from tilewright_codegen.compile.clang import CpuCompiler

SPEC = """
{version: 1, op: gemm, kernel: cpu_packed, targets: cpu, dtypes: [f32, f16], specializations: mnk_padding,
 tiles: [{m: 96, n: 256, k: 256}]}
---
{version: 1, op: gemm, kernel: block_mma, targets: native, dtypes: f16, tiles: [{m: 64, n: 64, k: 32}]}
"""


@pytest.fixture
def spec(tmp_path):
    (tmp_path / "spec.yaml").write_text(SPEC)
    return tmp_path / "spec.yaml"


def integers(*shape):
    return np.random.default_rng(shape).integers(-5, 6, shape).astype("f")


def test_only_what_a_call_needs_is_compiled_and_only_once(spec, tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE", str(tmp_path / "cache"))
    compiled, compile_source = [], CpuCompiler.compile
    monkeypatch.setattr(CpuCompiler, "compile", lambda *given: compiled.append(given) or compile_source(*given))
    a, b = integers(33, 20), integers(20, 17)
    library = on_demand(spec)
    assert library.select("gemm m=33 n=17 k=20", "cpu").dtype == "f32"
    assert not compiled
    for each in (library, on_demand(spec)):
        np.testing.assert_array_equal(each.gemm(a, b), a @ b)
        assert len(compiled) == 2  # the kernel and the thread pool


def test_with_a_warm_cache_no_spec_is_expanded(spec, monkeypatch):
    a, b = integers(33, 20), integers(20, 17)
    on_demand(spec).gemm(a, b)
    monkeypatch.delattr("tilewright_codegen.library.order.expand")
    np.testing.assert_array_equal(on_demand(spec).gemm(a, b), a @ b)


def test_what_is_made_after_an_edit_of_the_toolchain_is_not_kept_under_its_digest(spec, tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("tilewright_codegen.library.order._IMPORTED_AT", 0)
    on_demand(spec).gemm(integers(33, 20), integers(20, 17))
    assert len([*(tmp_path / "cache").rglob("*.entry")]) == 2  # by their sources: the kernel and the thread pool


def test_it_chooses_as_a_built_library_does_on_any_target(spec, tmp_path):
    problem = "gemm m=128 n=128 k=4096 dtype=f16"
    built = tilewright.load(build(spec, tmp_path / "lib", targets="gfx942")).choose(problem)
    library = on_demand(spec)
    for choice in (library.choose(problem, "gfx942"), library.choose(problem, instance=built.instance.name)):
        assert choice.instance.name == built.instance.name
        assert [each.arguments for each in choice.solution.launches] == [x.arguments for x in built.solution.launches]
    assert [each.name for each in library.instances(target="gfx942")] == [built.instance.name]


def test_the_shipped_specs_serve_a_strided_call():
    a, b = integers(40, 60)[::-2, ::3], integers(20, 9)
    np.testing.assert_array_equal(on_demand().gemm(a, b), a @ b)


def test_each_shape_gets_its_own_static_kernel_and_alpha_does_not(spec):
    library, symbols = on_demand(spec, static=True), set()
    for m, alpha in ((33, 1), (33, 2), (34, 1)):
        a, b = integers(m, 20), integers(20, 17)
        np.testing.assert_array_equal(library.gemm(a, b, alpha=alpha), alpha * a @ b)
        plan = library.plan(f"gemm m={m} n=17 k=20 alpha={alpha}", "cpu")
        (launch,) = plan.choice.solution.launches
        assert plan.instance.static.startswith(f"gemm m={m} n=17 k=20")
        assert not {"m", "n", "k"} & {argument.name for argument in launch.arguments}
        symbols.add(launch.symbol)
    assert len(symbols) == 2
