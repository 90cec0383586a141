# Quantised weights with up to about 64 rows. A lane loads 4 columns, so a wave is 32 wide on NVIDIA and 64 on AMD.
defaults:
  version: 1
  op: gemm
  kernel: few_rows
  targets: [nvidia]
  dtypes: [f16, bf16]
  weights: [u4]
  specializations: [mnk_padding]
  repack: true
---
name: few_rows_nvidia_u4
tiles:
  - {m: 8, n: 32, k: 1024, group: 128}
  - {m: 8, n: 32, k: 2048, threads: 512, group: 128}
  - {m: 8, n: 32, k: 512, threads: 128, group: 128}
  - {m: 16, n: 32, k: 512, group: 128}
  - {m: 16, n: 64, k: 512, waves_across: 2, group: 128}
  - {m: [16, 32], n: 128, k: 256, waves_across: 4, group: 128}
---
# On sm_90a, hopper is faster from here on.
name: few_rows_nvidia_u4_more_rows
targets: [nvidia, not sm_90a]
tiles:
  - {m: 64, n: 128, k: 256, waves_across: 4, group: 128}
---
name: few_rows_nvidia_small_groups
tiles:
  - {m: 8, n: 32, k: 512}
  - {m: 32, n: 128, k: 256, waves_across: 4}
---
name: few_rows_nvidia_mxfp4
weights: [f4e2m1]
tiles:
  - {m: 8, n: 32, k: 1024}
  - {m: 32, n: 128, k: 256, waves_across: 4}
---
name: few_rows_nvidia_8bit
weights: [u8, f8e4m3]
tiles:
  - {m: 8, n: 32, k: 512, group: 64}
  - {m: 32, n: 128, k: 256, waves_across: 4, group: 128}
---
name: few_rows_nvidia_gated
dtypes: [bf16]
epilogues: ["silu(gate) * up", {formula: "silu(gate) * up", gating: pairs}]
tiles:
  - {m: 8, n: 32, k: 512}
  - {m: 32, n: 128, k: 256, waves_across: 4, group: 128}
---
name: few_rows_nvidia_gated_halves
dtypes: [bf16]
epilogues: ["silu(gate) * up"]
tiles:
  - {m: 8, n: 32, k: 512, threads: 128, group: 128}
  - {m: 16, n: 128, k: 256, waves_across: 4, group: 128}
---
name: few_rows_amd
targets: [amd]
weights: [u4, u8, f4e2m1, f8e4m3]
tiles:
  - {m: 16, n: 64, k: 256}
---
name: few_rows_cdna_u4
targets: [cdna]
tiles:
  - {m: 16, n: 64, k: 512, group: 128}
  - {m: 32, n: 128, k: 256, waves_across: 2, group: 128}
  - {m: 64, n: 256, k: 64, waves_across: 4, group: 64}
---
name: few_rows_amd_gated
targets: [amd]
dtypes: [bf16]
epilogues: ["silu(gate) * up", {formula: "silu(gate) * up", gating: pairs}]
tiles:
  - {m: 16, n: 64, k: 256}
