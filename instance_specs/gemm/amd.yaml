# GEMM on AMD GPUs. The tiles are chosen by their registers and LDS, not by measurement.
# An instance also takes the transpose of its layout, so a column-major C needs none of its own.
defaults:
  version: 1
  op: gemm
  kernel: block_mma
  targets: [amd]
  layouts: [rrr, rcr]
  specializations: [mnk_padding]
---
name: gemm_amd_16bit
dtypes: [f16, bf16]
tiles:
  - {m: 128, n: 128, k: 32}
  - {m: 64, n: 64, k: 64}
  - {m: 16, n: 64, k: 64}
---
name: gemm_cdna_16bit
targets: [cdna]
dtypes: [f16, bf16]
tiles:
  - {m: 256, n: 128, k: 32}
  - {m: 64, n: 128, k: 64}
  - {m: 32, n: 64, k: 128}
---
name: gemm_amd_16bit_transposed
dtypes: [f16, bf16]
layouts: [crr, ccr]
tiles:
  - {m: 128, n: 128, k: 32}
  - {m: 64, n: 64, k: 64}
---
name: gemm_amd_16bit_to_f32
dtypes: [{in: f16, out: f32}, {in: bf16, out: f32}]
layouts: [rcr]
tiles:
  - {m: 128, n: 128, k: 32}
---
name: gemm_amd_f32
dtypes: [f32]
layouts: [rrr, rcr, crr, ccr]
tiles:
  - {m: 128, n: 128, k: 16}
  - {m: 32, n: 64, k: 32}
---
name: gemm_amd_i8
targets: [amd, not gfx906]
dtypes: [{in: i8, out: i32}, {in: i8, out: i8}]
tiles:
  - {m: 128, n: 128, k: 64}
  - {m: 32, n: 64, k: 64}
---
name: gemm_gfx906_i8
targets: [gfx906]
dtypes: [{in: i8, out: i32}, {in: i8, out: i8}]
tiles:
  - {m: 64, n: 64, k: 32}
---
# Each target keeps the fp8 format that it has.
name: gemm_amd_fp8
dtypes: [f8e4m3, f8e4m3fnuz]
layouts: [rcr]
tiles:
  - {m: 128, n: 128, k: 128}
  - {m: 64, n: 64, k: 128}
  - {m: 16, n: 64, k: 256}
---
# For unaligned problems that are too small to be worth repacking.
name: gemm_amd_unaligned
dtypes: [f32, f16, bf16]
tiles:
  - {m: 64, n: 64, k: 32, vector: 1}
