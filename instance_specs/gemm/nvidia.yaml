# GEMM with mma.sync and plain FMA. The tiles are the best few of a sweep on sm_90a; sm_80 has less shared memory.
# An instance also takes the transpose of its layout, so a column-major C needs none of its own.
defaults:
  version: 1
  op: gemm
  kernel: block_mma
  targets: [nvidia, not sm_90a]
  specializations: [mnk_padding]
---
name: gemm_sm_90a_f16
targets: [sm_90a]
dtypes: [f16]
layouts: [rrr]
tiles:
  - {m: 128, n: 256, k: 64, stages: 3}
  - {m: 96, n: 128, k: 64}
  - {m: 64, n: 128, k: 64}
  - {m: 32, n: 64, k: 128}
  - {m: 32, n: 32, k: 128}
  - {m: 32, n: 32, k: 64}
---
# The hopper family is faster for most of these.
name: gemm_sm_90a_16bit
targets: [sm_90a]
dtypes: [f16, bf16]
layouts: [rrr, rcr]
tiles:
  - {m: 128, n: 128, k: 64}
  - {m: 128, n: 64, k: 64}
---
name: gemm_nvidia_16bit
dtypes: [f16, bf16]
layouts: [rrr, rcr]
tiles:
  - {m: 128, n: 256, k: 32}
  - {m: 128, n: 128, k: 32}
  - {m: 64, n: 128, k: 64}
  - {m: 64, n: 64, k: 64}
  - {m: 32, n: 32, k: 128}
  - {m: 16, n: 64, k: 128}
---
name: gemm_nvidia_16bit_transposed
dtypes: [f16, bf16]
layouts: [crr, ccr]
tiles:
  - {m: 128, n: 128, k: 32}
  - {m: 64, n: 64, k: 64}
---
name: gemm_nvidia_16bit_to_f32
dtypes: [{in: f16, out: f32}, {in: bf16, out: f32}]
layouts: [rcr]
tiles:
  - {m: 128, n: 128, k: 32}
---
name: gemm_nvidia_i8
dtypes: [{in: i8, out: i32}, {in: i8, out: i8}]
layouts: [rrr, rcr]
tiles:
  - {m: 128, n: 128, k: 64}
  - {m: 32, n: 64, k: 128}
---
name: gemm_nvidia_fp8
dtypes: [f8e4m3]
layouts: [rcr]
tiles:
  - {m: 128, n: 128, k: 64, threads: 256}
  - {m: 64, n: 64, k: 128}
  - {m: 16, n: 64, k: 256}
---
name: gemm_nvidia_f32
targets: [nvidia]
dtypes: [f32]
layouts: [rrr, rcr, crr, ccr]
tiles:
  - {m: 128, n: 128, k: 32}
  - {m: 64, n: 64, k: 32}
  - {m: 32, n: 64, k: 32}
---
# For small layers whose inputs number a multiple of 4 but not of 8, such as 100 or 300.
name: gemm_nvidia_half_aligned
targets: [nvidia]
dtypes: [f16, bf16]
layouts: [rcr]
tiles:
  - {m: 32, n: 64, k: 64, vector: 4}
---
# For unaligned problems that are too small to be worth repacking.
name: gemm_nvidia_unaligned
targets: [nvidia]
dtypes: [f32, f16, bf16]
layouts: [rrr, rcr]
tiles:
  - {m: 32, n: 64, k: 32, vector: 1}
