"""Quantised weights on the vector units that this machine may lack. tests/weights has the products themselves."""

import pytest

from tilewright import parse_problem
from tilewright_codegen.measure.verification.guarded import GuardedCheck


@pytest.mark.parametrize(
    ("target", "dtype", "weight", "tile"),
    [
        ("cpu-neon", "bf16", "u4", "m: 4, n: 64, k: 64, depth: 128"),
        ("cpu-neon", "f32", "f8e4m3", "m: 32, n: 32, k: 32"),
        ("cpu-avx2", "f16", "f4e2m1", "m: 2, n: 64, k: 64"),
    ],
)
def test_codes_are_widened_exactly(build_library, device_for, plan_on, target, dtype, weight, tile):
    device = device_for(target)
    library = build_library(
        f"{{version: 1, op: gemm, kernel: cpu_packed, targets: [{target}], dtypes: [{dtype}], weights: [{weight}], "
        f"specializations: [mnk_padding], tiles: [{{{tile}}}]}}"
    )
    keys = f"dtype={dtype} weight={weight} zeros={int(weight == 'u4')} bias=1"
    for sizes in ("m=1 n=77 k=299 group=64", "m=7 n=45 k=67 parts=21x24 group=32 batch=2"):
        problem = parse_problem(f"gemm {sizes} {keys}")
        assert GuardedCheck(problem)(plan_on(device, library, library.instances()[0], problem)).fault is None
