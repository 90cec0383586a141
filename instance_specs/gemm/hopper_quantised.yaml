# Block-scaled fp8 and 4-bit weights on wgmma. Other families take the formats and groups that these refuse.
defaults:
  version: 1
  op: gemm
  kernel: hopper
  targets: [sm_90a]
  specializations: [mnk_padding]
---
name: gemm_hopper_block_scales
dtypes: [f8e4m3]
layouts: [rcr]
tiles:
  - {m: [64, 128], n: [64, 128], k: 128, scales: block}
  - {m: 64, n: 96, k: 128, scales: block}
  - {m: 128, n: 192, k: 128, scales: block}
  - {m: 256, n: 128, k: 128, scales: block}
  - {m: 32, n: 64, k: 128, resident: 2, scales: block}
---
name: gemm_hopper_u4
dtypes: [f16, bf16]
weights: [u4]
repack: true
tiles:
  - {m: [128, 256], n: 128, k: 128, group: 128}
  - {m: 64, n: 256, k: 128, group: 128}
  - {m: 64, n: 64, k: 128, resident: 2, group: 128}
---
name: gemm_hopper_u4_gated
dtypes: [bf16]
weights: [u4]
epilogues: ["silu(gate) * up"]
repack: true
tiles:
  - {m: 128, n: 128, k: 128, group: 128}
  - {m: 64, n: 64, k: 128, resident: 2, group: 128}
