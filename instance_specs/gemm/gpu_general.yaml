# For each pair of types on each GPU, one instance that takes every valid problem, repacking what it cannot read.
defaults:
  version: 1
  op: gemm
  kernel: block_mma
  targets: [amd, nvidia]
  layouts: [rcr]
  specializations: [mnk_padding]
  repack: true
---
name: gemm_gpu_general_f32
dtypes: [f32, {in: f32, out: f16}, {in: f32, out: bf16}]
layouts: [rrr]
tiles:
  - {m: 128, n: 64, k: 16}
---
name: gemm_gpu_general_16bit
dtypes: [f16, bf16, {in: f16, out: f32}, {in: f16, out: bf16}, {in: bf16, out: f32}, {in: bf16, out: f16}]
layouts: [rrr]
tiles:
  - {m: 128, n: 128, k: 32}
---
name: gemm_gpu_general_i8
dtypes: [{in: i8, out: i32}, {in: i8, out: i8}, {in: i8, out: f32}, {in: i8, out: f16}, {in: i8, out: bf16}]
tiles:
  - {m: 128, n: 64, k: 64}
---
name: gemm_gpu_general_fp8
targets: [amd, nvidia, not sm_90a]
dtypes: [{in: f8e4m3, out: bf16}, {in: f8e4m3, out: f16}, {in: f8e4m3, out: f32}]
tiles:
  - {m: 128, n: 128, k: 64}
---
name: gemm_gpu_general_fp8_fnuz
targets: [amd]
dtypes: [{in: f8e4m3fnuz, out: bf16}, {in: f8e4m3fnuz, out: f16}, {in: f8e4m3fnuz, out: f32}]
tiles:
  - {m: 128, n: 128, k: 64}
