"""Random formulas, compiled into each family, against their float64 evaluation.

Each instance runs a share of `verify`'s cases: ragged edges, strided operands, NaN and infinities, and guard zones.
"""

import json

import pytest

import tilewright_codegen
from tilewright_codegen.measure.opening import Source, opened
from tilewright_codegen.measure.verification import Options, cases_of, run_case
from tilewright_codegen.measure.verification.random_formulas import random_formula

CPU_TYPES = (("f32", "f32"), ("f16", "f16"), ("bf16", "f32"), ("i8", "f32"), ("f32", "f8e4m3"), ("i8", "i8"))
GPU_TYPES = (("f16", "f32"), ("bf16", "bf16"), ("f16", "f16"), ("i8", "f32"), ("f16", "f8e4m3"))


def spec_of(seed, op, kernel, target, tile, types):
    if op == "gemm":
        formula = random_formula(seed)
        kind = {"specializations": "mnk_padding", "layouts": "rcr" if seed // 2 % 2 or types[0] == "i8" else "rrr"}
    else:
        formula = random_formula(seed, ("full", "column", "scalar"), gates=False)
        kind = {"layouts": "nhwc", "directions": "backward_data" if seed % 2 else "forward"}
    head = {"version": 1, "op": op, "kernel": kernel, "targets": target, "repack": True, **kind}
    return head | {"dtypes": [{"in": types[0], "out": types[1]}], "tiles": [tile], "epilogues": [formula.spec_entry()]}


def check(folder, spec, seed, *, emulate=False, every=1):
    (folder / "spec.yaml").write_text(json.dumps(spec))
    make = tilewright_codegen.generate if emulate else tilewright_codegen.build
    source = Source(make(folder / "spec.yaml", folder / "lib").folder, emulate)
    (instance,) = opened(source).instances()
    cases = [case for case in cases_of(opened(source), instance) if not (case.large and every > 1)]
    chosen = [case for at, case in enumerate(cases) if (at + seed) % every == 0 or case.data == "special"]
    assert all(case.problem.epilogue for case in chosen)
    assert any(each.strides for case in chosen for each in case.problem.formula_operands)
    failures = [
        each for at, case in enumerate(chosen) for each in run_case(source, instance.name, case, at, Options())[1]
    ]
    assert not failures, "\n".join(map(str, failures[:3]))


@pytest.mark.parametrize(("op", "seed"), [*(("gemm", seed) for seed in range(6)), ("conv", 6), ("conv", 7)])
def test_on_the_cpu(tmp_path, op, seed):
    tile = {"m": 8 if op == "gemm" and seed in (1, 3) else 24, "n": 64, "k": 16}
    check(tmp_path, spec_of(seed, op, "cpu_packed", "cpu", tile, CPU_TYPES[seed % 6]), seed, every=3)


@pytest.mark.parametrize(
    ("op", "seed", "target"),
    [("gemm", 0, "gfx942"), ("gemm", 1, "sm_80"), ("gemm", 2, "gfx1100"), ("conv", 5, "gfx942")],
)
def test_in_the_emulator(tmp_path, op, seed, target):
    spec = spec_of(seed, op, "block_mma", target, {"m": 32, "n": 64, "k": 32}, GPU_TYPES[seed % 5])
    check(tmp_path, spec, seed, emulate=True, every=7)


@pytest.mark.gpu("sm_90a")
@pytest.mark.parametrize(
    ("op", "seed"), [*(("gemm", seed) for seed in range(12)), *(("conv", seed) for seed in (0, 1, 2))]
)
def test_on_hopper(tmp_path, op, seed):
    types = GPU_TYPES[seed % 5]
    tile = ({"m": 128, "n": 128}, {"m": 64, "n": 64}, {"m": 128, "n": 256}, {"m": 16, "n": 64})[seed % 4]
    check(tmp_path, spec_of(seed, op, "hopper", "sm_90a", tile | {"k": 128 if types[0] == "i8" else 64}, types), seed)
