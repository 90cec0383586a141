# Grouped products with block_mma. The tiles are those of the dense specs, and are not measured here.
defaults:
  version: 1
  op: grouped_gemm
  kernel: block_mma
  targets: [amd, nvidia]
  dtypes: [f16, bf16]
---
# These four take every valid problem.
name: grouped_gpu_general_16bit
layouts: [rcr]
repack: true
tiles:
  - {m: 128, n: 128, k: 32}
---
name: grouped_gpu_general_f32
dtypes: [f32]
layouts: [rcr]
repack: true
tiles:
  - {m: 64, n: 64, k: 16}
---
name: grouped_gpu_general_weights_16bit
directions: [weights]
layouts: [crr]
repack: true
tiles:
  - {m: 128, n: 128, k: 32}
---
name: grouped_gpu_general_weights_f32
dtypes: [f32]
directions: [weights]
layouts: [crr]
repack: true
tiles:
  - {m: 64, n: 64, k: 16}
---
name: grouped_gpu_row_major
targets: [amd, nvidia, not sm_90a]
layouts: [rrr]
tiles:
  - {m: 128, n: 128, k: 32}
---
name: grouped_gpu_few_rows
targets: [amd, nvidia, not sm_90a]
dtypes: [bf16]
layouts: [rcr, rrr]
tiles:
  - {m: 16, n: 64, k: 64}
