# f32 on wgmma: with all of its bits in three limbs, or rounded to TF32 where the call allows that.
defaults:
  version: 1
  op: gemm
  kernel: hopper
  targets: [sm_90a]
  dtypes: [f32]
  specializations: [mnk_padding]
  repack: true
---
# B is copied into limbs.
name: gemm_hopper_limbs
layouts: [rrr, rcr, crr]
tiles:
  - {m: 128, n: 128, k: 32, limbs: true}
---
name: gemm_hopper_limbs_few_columns
layouts: [rcr, crr]
tiles:
  - {m: 128, n: 64, k: 32, limbs: true}
---
# Here A is copied, which costs less where it is the smaller.
name: gemm_hopper_limbs_few_rows
layouts: [rcr, rrr]
tiles:
  - {m: [32, 64, 96, 128], n: 128, k: 32, swap: true, limbs: true}
---
name: gemm_hopper_limbs_long_k
layouts: [crr]
tiles:
  - {m: 128, n: 128, k: 32, sliced: true, limbs: true}
---
# Each tile is a 16-bit one with half of its k, and so with the same bytes in each stage.
name: gemm_hopper_tf32
precision: tf32
layouts: [rcr]
tiles:
  - {m: [64, 128], n: 128, k: 32}
  - {m: 128, n: [192, 256], k: 32}
  - {m: [32, 64], n: 64, k: 64}
