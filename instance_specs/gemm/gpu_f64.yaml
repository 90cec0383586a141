# f64 GEMM on GPUs. The tiles are chosen by their registers and shared memory, not by measurement.
defaults:
  version: 1
  op: gemm
  kernel: block_mma
  targets: [amd, nvidia]
  dtypes: [f64]
  layouts: [rrr, rcr]
  specializations: [mnk_padding]
---
# It takes every valid problem.
name: gemm_gpu_f64_general
layouts: [rrr]
repack: true
tiles:
  - {m: 64, n: 64, k: 16}
---
name: gemm_gpu_f64
layouts: [rrr, rcr, crr, ccr]
tiles:
  - {m: 64, n: 64, k: 16}
---
name: gemm_gpu_f64_small
tiles:
  - {m: 32, n: 64, k: 16}
  - {m: 16, n: 32, k: 32}
---
# For odd sizes.
name: gemm_gpu_f64_unaligned
layouts: [rrr]
tiles:
  - {m: 64, n: 64, k: 16, vector: 1}
---
# Larger tiles pay only with matrix instructions.
name: gemm_nvidia_f64_large
targets: [nvidia, not sm_75]
layouts: [rrr, rcr, crr]
tiles:
  - {m: 128, n: 128, k: 16, stages: 3}
---
# Two blocks share a multiprocessor, so that one multiplies while the other stores.
name: gemm_nvidia_f64_middling
targets: [nvidia, not sm_75]
tiles:
  - {m: 64, n: 128, k: 16, stages: 3}
---
name: gemm_cdna_f64_large
targets: [cdna, not gfx908]
layouts: [rrr, rcr, crr, ccr]
tiles:
  - {m: 128, n: 128, k: 16}
---
name: gemm_cdna_f64_pipelined
targets: [cdna, not gfx908]
tiles:
  - {m: 128, n: 128, k: 16, pipeline: interleaved}
