# GEMM with TMA and wgmma. The tiles are those that won most often on an H100. Each instance also takes the transposed
# problem, so the four layouts with a row-major C serve all eight.
defaults:
  version: 1
  op: gemm
  kernel: hopper
  targets: [sm_90a]
  dtypes: [f16, bf16]
  specializations: [mnk_padding]
---
name: gemm_hopper_16bit
layouts: [rrr, rcr]
repack: true
tiles:
  - {m: 128, n: 256, k: 64, stages: 3}
  - {m: 256, n: 128, k: 64, stages: 3}
  - {m: 128, n: 192, k: 64}
  - {m: 192, n: 128, k: 64, swap: true}
  - {m: 160, n: 256, k: 64}
  - {m: 128, n: 128, k: 64, stages: 5}
  - {m: 128, n: [128, 192], k: 64, pingpong: true}
  - {m: [64, 80, 96, 160], n: 128, k: 64}
  - {m: [80, 96], n: 64, k: 64}
  - {m: [16, 32, 48, 64], n: 64, k: 128}
  - {m: 64, n: 16, k: 128}
  - {m: [16, 32, 64, 80], n: 64, k: 64, resident: 2}
---
name: gemm_hopper_16bit_linear
layouts: [rcr]
repack: true
tiles:
  - {m: 128, n: [32, 144, 224], k: 64}
  - {m: 8, n: 64, k: 128}
---
name: gemm_hopper_16bit_row_major
layouts: [rrr]
repack: true
tiles:
  - {m: 144, n: 256, k: 64}
  - {m: 64, n: 256, k: 64, stages: 5}
  - {m: 64, n: 192, k: 64, pingpong: true}
  - {m: [176, 224], n: 128, k: 64}
  - {m: 128, n: 16, k: 64}
---
name: gemm_hopper_16bit_column_major_a
layouts: [crr, ccr]
tiles:
  - {m: 128, n: 256, k: 64, stages: 3}
  - {m: 128, n: 128, k: 64, stages: 5}
  - {m: [64, 96], n: 128, k: 64}
  - {m: [32, 64], n: 64, k: 128}
---
name: gemm_hopper_16bit_long_k
layouts: [rrr, rcr, crr]
tiles:
  - {m: 128, n: 256, k: 64, sliced: true}
  - {m: 64, n: 64, k: 128, sliced: true}
---
name: gemm_hopper_16bit_to_f32
dtypes: [{in: f16, out: f32}, {in: bf16, out: f32}]
layouts: [rrr, rcr, crr]
tiles:
  - {m: 128, n: 256, k: 64}
  - {m: 64, n: 128, k: 64}
---
name: gemm_hopper_8bit
dtypes:
  - {in: f8e4m3, out: bf16}
  - {in: f8e4m3, out: f16}
  - {in: f8e4m3, out: f32}
  - {in: i8, out: i32}
  - {in: i8, out: i8}
  - {in: i8, out: bf16}
  - {in: i8, out: f16}
layouts: [rcr]
repack: true
tiles:
  - {m: 128, n: 192, k: 128}
  - {m: 32, n: 64, k: 128}
---
name: gemm_hopper_8bit_default_output
dtypes: [{in: f8e4m3, out: bf16}, {in: i8, out: i32}]
layouts: [rcr]
repack: true
tiles:
  - {m: [64, 128, 256], n: 128, k: 128}
  - {m: 64, n: 64, k: 128}
  - {m: [8, 32], n: 64, k: 128, resident: 2}
