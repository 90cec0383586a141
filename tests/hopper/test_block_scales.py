"""fp8 with block scales on wgmma."""

import pytest

import tilewright_codegen
from tilewright import UnservedError, parse_problem
from tilewright_codegen.measure.verification.guarded import GuardedCheck

SPEC = """
defaults: {version: 1, kernel: hopper, targets: [sm_90a], dtypes: [f8e4m3], layouts: [rcr]}
---
name: dense
op: gemm
specializations: [mnk_padding]
tiles:
  - {m: [64, 256], n: 128, k: 128, scales: block}
  - {m: 64, n: 96, k: 128, scales: block}
  - {m: 128, n: 192, k: 128, scales: block}
  - {m: 128, n: 64, k: 128, stages: 8, scales: block}  # these leave room for only one step's scales
  - {m: 32, n: 64, k: 128, resident: 2, scales: block}
---
name: grouped
op: grouped_gemm
tiles: [{m: [16, 64, 128], n: 128, k: 128, scales: block}]
"""
KIND = "dtype=f8e4m3 layout=rcr scale_a=block scale_b=block"
LINES = [
    "gemm m=1 n=16 k=16",
    "gemm m=300 n=528 k=1040 bias=1 activation=relu",
    "gemm m=40 n=400 k=272 batch=5",
    "gemm m=3000 n=3200 k=144",
    "gemm m=3000 n=3200 k=752",  # each block's next tile starts inside a run of four steps
    "gemm m=70 n=144 k=4752 scale_a_strides=0x1x72",  # so does each split of k
    "grouped_gemm m=333 n=272 k=400 groups=5",
]


@pytest.fixture
def library(tmp_path):
    (tmp_path / "spec.yaml").write_text(SPEC)
    return tilewright_codegen.on_demand(tmp_path / "spec.yaml")


@pytest.mark.parametrize("line", LINES)
def test_each_instance_takes_partial_blocks(library, line):
    assert len(library.candidates(f"{line} {KIND}")) == len(library.instances(op=line.split()[0])) >= 3


def test_a_problem_with_one_side_in_blocks_is_left_to_block_mma(library):
    with pytest.raises(UnservedError, match="block scales for both"):
        library.select("gemm m=64 n=64 k=256 dtype=f8e4m3 layout=rcr scale_a=block")


@pytest.mark.gpu("sm_90a")
@pytest.mark.parametrize("data", ["integer", "random"])
@pytest.mark.parametrize("line", LINES)
def test_on_a_gpu(build_library, line, data):
    library, problem = build_library(SPEC), parse_problem(f"{line} {KIND}")
    check = GuardedCheck(problem, data)
    faults = {each.name: check(library.plan(problem, instance=each), 3).fault for each in library.candidates(problem)}
    assert faults and not any(faults.values()), faults
