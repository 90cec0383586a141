# GEMM for f32 problems that allow TF32. The tiles are chosen by their registers and shared memory, not by measurement.
# What none of these takes goes to an ordinary f32 instance.
defaults:
  version: 1
  op: gemm
  kernel: block_mma
  targets: [gfx942, nvidia, not sm_75, not sm_90a]  # which has hopper's
  dtypes: [f32]
  precision: tf32
  layouts: [rrr, rcr]
  specializations: [mnk_padding]
---
name: gemm_tf32
layouts: [rrr, rcr, crr, ccr]
tiles:
  - {m: 128, n: 128, k: 32}
  - {m: 64, n: 64, k: 32}
---
name: gemm_tf32_few_rows
tiles:
  - {m: 64, n: 128, k: 32}
  - {m: 16, n: 64, k: 64}
---
name: gemm_tf32_unaligned
repack: true
tiles:
  - {m: 128, n: 64, k: 32, index_bits: 32}
---
name: gemm_gfx942_tf32_pipelined
targets: [gfx942]
layouts: [rcr, rrr, crr]
tiles:
  - {m: 256, n: 128, k: 32, pipeline: interleaved}
