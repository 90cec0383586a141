# fp8 by fp8 with a scale for each 128 of k. Each target keeps the fp8 format that it has.
defaults:
  version: 1
  op: gemm
  kernel: block_mma
  targets: [amd, nvidia]
  dtypes: [f8e4m3, f8e4m3fnuz, {in: f8e4m3, out: f16}, {in: f8e4m3fnuz, out: f16}]
  layouts: [rcr]
  specializations: [mnk_padding]
---
name: gemm_block_scales
tiles:
  - {m: 16, n: 64, k: 128, scales: block}
  - {m: 128, n: 128, k: 128, index_bits: 32, scales: block, repack: true}
---
name: gemm_block_scales_small
targets: [amd, nvidia, not sm_90a]
tiles:
  - {m: 64, n: 64, k: 128, scales: block}
---
name: gemm_block_scales_cdna
targets: [cdna]
dtypes: [f8e4m3, f8e4m3fnuz]
tiles:
  - {m: 256, n: 128, k: 128, scales: block}
---
name: gemm_block_scales_f32
dtypes: [{in: f8e4m3, out: f32}, {in: f8e4m3fnuz, out: f32}]
tiles:
  - {m: 64, n: 64, k: 128, scales: block, repack: true}
---
name: gemm_block_scales_weights
dtypes: [f8e4m3, f8e4m3fnuz, {in: f8e4m3, out: f16}, {in: f8e4m3fnuz, out: f16}]
layouts: [rrr]
weights: [f8e4m3]
tiles:
  - {m: 16, n: 64, k: 128, scales: block}
  - {m: 128, n: 64, k: 128, scales: block, repack: true}
