# TF32 with wgmma. These kernels are compiled but have not run on a GPU, so the shipped library leaves them out. To add them:
#   tilewright build instance_specs examples/hopper_tf32.yaml --target sm_90a
# Each tile is a shipped 16-bit one with half of its k, and so with the same bytes in each stage.
defaults:
  version: 1
  kernel: hopper
  targets: [sm_90a]
  dtypes: [f32]
  precision: tf32
  repack: true
---
name: gemm_hopper_tf32
op: gemm
layouts: [rcr]
specializations: [mnk_padding]
tiles:
  - {m: 128, n: 256, k: 32}
  - {m: [64, 128], n: 128, k: 32}
  - {m: 128, n: 192, k: 32}
  - {m: [8, 32, 64], n: 64, k: 64}
---
name: conv_hopper_tf32
op: conv
layouts: [nhwc]
specializations: [default]
directions: [forward]
tiles:
  - {m: 128, n: 256, k: 32}
  - {m: 128, n: 128, k: 32, pingpong: true}
  - {m: 192, n: 64, k: 32, swap: true, pingpong: true}
  - {m: 64, n: 64, k: 32}
