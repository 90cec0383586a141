# Quantised weights with many rows. Each tile is also in a dense spec, whose kernel it shares.
defaults:
  version: 1
  op: gemm
  kernel: hopper
  targets: [sm_90a]
  dtypes: [f16, bf16]
  weights: [u4, u8, f4e2m1, f8e4m3]
  specializations: [mnk_padding]
  repack: true
---
name: widened_hopper
tiles:
  - {m: 128, n: 256, k: 64, stages: 3, widen: true}
  - {m: 128, n: [128, 192], k: 64, pingpong: true, widen: true}
---
name: widened_hopper_gated
dtypes: [bf16]
weights: [u4]
epilogues: ["silu(gate) * up", {formula: "silu(gate) * up", gating: pairs}]
tiles:
  - {m: 128, n: 256, k: 64, stages: 3, widen: true}
---
defaults:
  version: 1
  op: gemm
  kernel: block_mma
  dtypes: [f16, bf16]
  weights: [u4, u8, f4e2m1, f8e4m3]
  specializations: [mnk_padding]
---
name: widened_interleaved
targets: [gfx90a, gfx942]
tiles:
  - {m: 256, n: [128, 256], k: 64, pipeline: interleaved, widen: true}
---
name: widened_direct
targets: [gfx950]
tiles:
  - {m: 256, n: 256, k: 64, threads: 512, pipeline: direct, widen: true}
  - {m: 256, n: 128, k: 64, pipeline: direct, widen: true}
---
name: widened_plain
targets: [nvidia, not sm_90a, rdna, gfx906, gfx908]
tiles:
  - {m: 128, n: 128, k: 32, widen: true}
