import pytest


@pytest.fixture(scope="session")
def tf32_spec():
    return """
defaults:
  version: 1
  kernel: hopper
  targets: [sm_90a]
  dtypes: [f32]
  precision: tf32
  repack: true
---
name: gemm
op: gemm
layouts: [rcr]
specializations: [mnk_padding]
tiles: [{m: 128, n: [192, 256], k: 32}, {m: 32, n: 64, k: 64}]
---
name: conv
op: conv
layouts: [nhwc]
specializations: [default]
tiles: [{m: 128, n: 256, k: 32}, {m: 192, n: 64, k: 32, swap: true, pingpong: true}]
"""
