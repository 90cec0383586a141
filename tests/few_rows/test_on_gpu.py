"""On a real GPU: every shipped instance at its edges, and a model's layers at their own sizes."""

import pytest

import tilewright_codegen
from tilewright import parse_problem
from tilewright.ops.experts.problem import GPT_OSS_GATE
from tilewright_codegen.measure.verification.guarded import GuardedCheck

pytestmark = pytest.mark.gpu

EXPERTS = "experts tokens=8 experts=4 top=2 hidden=2880 intermediate=2880 dtype=bf16 weight=f4e2m1 group=32 bias=1"


@pytest.fixture(scope="module")
def lib():
    return tilewright_codegen.on_demand()


@pytest.fixture(scope="module")
def target(lib):
    return next(name for name, info in lib.manifest.targets.items() if info.kind != "cpu")


def test_every_shipped_instance_passes(root, target, tmp_path, run_cli):
    names = "gemm/few_rows", "gemm/few_rows_weights", "gemm/widened_weights", "grouped_gemm/weights", "experts/weights"
    specs = [root / f"instance_specs/{name}.yaml" for name in names]
    folder = tilewright_codegen.build(specs, tmp_path, targets=target).folder
    result = run_cli("verify", "--library", folder, "--every", 2, "--jobs", 4, "few_rows", "*widen*")
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize(
    "line",
    [
        *(f"gemm m={m} n=4096 k=14336 dtype=bf16 weight=u4 group=128 zeros=1" for m in (1, 16, 64)),
        "gemm m=2048 n=6144 k=4096 dtype=f16 weight=u4 group=128 act_order=1",
        "gemm m=8 n=4096 k=4096 layout=rcr",
        "gemm m=4099 n=1 k=4099 dtype=f16",
        f'{EXPERTS} epilogue="{GPT_OSS_GATE}" gating=pairs operands=limit:scalar:7,alpha:scalar:1.702',
    ],
)
def test_a_layer_is_right_and_gives_the_same_bits_each_time(lib, target, line):
    assert GuardedCheck(parse_problem(line), "random")(lib.plan(line, target), repeats=5).fault is None
