# f32 GEMM that is small, shallow or unaligned. The tiles are chosen by the cost model, not by measurement. Each is for
# problems where it leaves the busiest unit far fewer operations or bytes than the other f32 tiles do.
defaults:
  version: 1
  op: gemm
  kernel: block_mma
  targets: [amd, nvidia]
  dtypes: [f32]
  layouts: [rrr, rcr, crr]
  specializations: [mnk_padding]
---
# Outputs too small to fill the device with larger tiles. Deep steps keep enough loads in flight.
name: gemm_f32_small
tiles:
  - {m: 16, n: 16, k: 64, vector: 1}
---
name: gemm_nvidia_f32_small
targets: [nvidia, not sm_90a]
tiles:
  - {m: 16, n: 16, k: 128}
---
name: gemm_amd_f32_small
targets: [amd]
tiles:
  - {m: 16, n: 32, k: 128}
---
# Large enough to repay a wide tile, but with too little work for each element to repay a copy.
name: gemm_f32_unaligned_large
layouts: [rrr, crr]
tiles:
  - {m: 64, n: 128, k: 16, vector: 1}
---
name: gemm_f32_unaligned_transposed
layouts: [crr, ccr]
tiles:
  - {m: 32, n: 64, k: 32, vector: 1}
---
name: gemm_f32_shallow
layouts: [rrr]
tiles:
  - {m: 32, n: 64, k: 8, vector: 1}
---
# A linear layer with an odd count of outputs, such as a vocabulary. Its inputs are aligned, so nothing is copied.
name: gemm_nvidia_f32_odd_outputs
targets: [nvidia, not sm_90a]
layouts: [rcr]
repack: true
tiles:
  - {m: 128, n: 128, k: 32, index_bits: 32}
  - {m: 64, n: 64, k: 32, index_bits: 32}
---
name: gemm_amd_f32_odd_outputs
targets: [amd]
layouts: [rcr]
repack: true
tiles:
  - {m: 128, n: 128, k: 16, index_bits: 32}
  - {m: 32, n: 64, k: 32, index_bits: 32}
---
# Few rows of a wide, unaligned B, as in a batch of 1x1 convolutions on odd images.
name: gemm_nvidia_f32_unaligned_flat
targets: [nvidia]
layouts: [rrr]
tiles:
  - {m: 48, n: 128, k: 8, vector: 1, threads: 128}
