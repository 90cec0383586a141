# Grouped products in f32 that allow TF32, in the tiles of the dense spec.
defaults:
  version: 1
  op: grouped_gemm
  kernel: block_mma
  targets: [gfx942, nvidia, not sm_75]
  dtypes: [f32]
  precision: tf32
---
name: grouped_tf32
layouts: [rcr, rrr]
tiles:
  - {m: 64, n: 128, k: 32}
---
name: grouped_tf32_weights
directions: [weights]
layouts: [crr]
tiles:
  - {m: 128, n: 128, k: 32}
