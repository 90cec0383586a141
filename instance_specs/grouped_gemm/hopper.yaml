# Grouped products with TMA and wgmma. A tile's m is the height of a strip: the thin ones are for few tokens.
defaults:
  version: 1
  op: grouped_gemm
  kernel: hopper
  targets: [sm_90a]
  dtypes: [f16, bf16]
  specializations: [mnk_padding]
  repack: true
---
name: grouped_hopper_rows
layouts: [rcr, rrr]
tiles:
  - {m: 16, n: 64, k: 128}
  - {m: 64, n: 128, k: 64}
  - {m: 128, n: 256, k: 64, stages: 3}
---
name: grouped_hopper_rows_bf16
dtypes: [bf16]
layouts: [rcr, rrr]
tiles:
  - {m: 96, n: 128, k: 64}
  - {m: 128, n: 192, k: 64, pingpong: true}
---
name: grouped_hopper_weights
directions: [weights]
layouts: [crr]
tiles:
  - {m: 128, n: 128, k: 64, pingpong: true}
  - {m: 128, n: 256, k: 64, stages: 3}
