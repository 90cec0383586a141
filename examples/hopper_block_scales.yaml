# Block-scaled fp8 with TMA and wgmma. These kernels compile, but have not run on a GPU, so no shipped spec has them.
# Build them beside the shipped specs, whose instances take the problems that these refuse.
defaults:
  version: 1
  kernel: hopper
  targets: [sm_90a]
  dtypes: [f8e4m3]
  layouts: [rcr]
  specializations: [mnk_padding]
---
name: gemm_hopper_block_scales
op: gemm
tiles:
  - {m: [64, 128], n: [64, 128], k: 128, scales: block}
  - {m: 128, n: 192, k: 128, scales: block}
  - {m: 256, n: 128, k: 128, scales: block}
  - {m: [8, 32], n: 64, k: 128, resident: 2, scales: block}
---
name: grouped_hopper_block_scales
op: grouped_gemm
tiles:
  - {m: [16, 64, 128], n: 128, k: 128, scales: block}
