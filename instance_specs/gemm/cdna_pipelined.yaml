# Large GEMMs on CDNA, with the pipelined main loop. The tiles are chosen by their registers and LDS, not by measurement.
# gfx908 has none, since its barriers wait for every load.
defaults:
  version: 1
  op: gemm
  kernel: block_mma
  targets: [gfx90a, gfx942]
  dtypes: [f16, bf16]
  layouts: [rcr, rrr, crr]
  specializations: [mnk_padding]
---
name: gemm_interleaved
tiles:
  - {m: 256, n: 256, k: 64, pipeline: interleaved}
  - {m: 256, n: 128, k: 64, pipeline: interleaved}
  - {m: 128, n: 128, k: 64, pipeline: interleaved}
---
name: gemm_interleaved_both_transposed
layouts: [ccr]
tiles:
  - {m: 256, n: 256, k: 64, pipeline: interleaved}
---
# The largest tile that leaves room for the 16x16 atom.
name: gemm_interleaved_small_atom
targets: [gfx942]
layouts: [rcr]
tiles:
  - {m: 256, n: 224, k: 64, pipeline: interleaved}
---
# Each target keeps the types that it has.
name: gemm_interleaved_8bit
dtypes: [{in: i8, out: i32}, {in: i8, out: i8}, f8e4m3fnuz]
layouts: [rcr]
tiles:
  - {m: 256, n: 128, k: 128, pipeline: interleaved}
---
name: gemm_direct
targets: [gfx950]
tiles:
  - {m: 256, n: 256, k: 64, threads: 512, pipeline: direct}
  - {m: 256, n: 128, k: 64, pipeline: direct}
  - {m: 128, n: 128, k: 64, pipeline: direct}
---
name: gemm_direct_both_transposed
targets: [gfx950]
layouts: [ccr]
tiles:
  - {m: 256, n: 256, k: 64, threads: 512, pipeline: direct}
---
name: gemm_direct_8bit
targets: [gfx950]
dtypes: [{in: i8, out: i32}, {in: i8, out: i8}, f8e4m3]
layouts: [rcr]
tiles:
  - {m: 256, n: 256, k: 128, pipeline: direct}
