# Groups of rows in fp8, with a scale for each 128 of k. `on_demand` and `build --workload` derive other outputs.
defaults:
  version: 1
  op: grouped_gemm
  kernel: block_mma
  targets: [amd, nvidia]
  dtypes: [f8e4m3, f8e4m3fnuz]
---
name: grouped_block_scales
layouts: [rcr]
tiles:
  - {m: 16, n: 64, k: 128, scales: block}
  - {m: 64, n: 128, k: 128, scales: block, repack: true}
---
name: grouped_block_scales_weights
weights: [f8e4m3]
tiles:
  - {m: 16, n: 64, k: 128, scales: block}
  - {m: 64, n: 128, k: 128, scales: block, repack: true}
---
name: grouped_hopper_block_scales
kernel: hopper
targets: [sm_90a]
dtypes: [f8e4m3]
layouts: [rcr]
tiles:
  - {m: [16, 128], n: 128, k: 128, scales: block}
