# GEMM on CPUs. An instance also takes the transpose of its layout, so a column-major C needs none of its own.
# Every tile here packs 256 of k at a time, so that `batch_invariant` gives the same bits on each.
defaults:
  version: 1
  op: gemm
  kernel: cpu_packed
  targets: [cpu-avx2, cpu-avx512, cpu-neon]
  dtypes: [f32, f16, bf16, {in: i8, out: i32}]
  specializations: [mnk_padding]
---
name: gemm_cpu_general
dtypes:
  - f32
  - f16
  - bf16
  - {in: f32, out: f16}
  - {in: f32, out: bf16}
  - {in: f16, out: f32}
  - {in: f16, out: bf16}
  - {in: bf16, out: f32}
  - {in: bf16, out: f16}
  - {in: i8, out: i32}
  - {in: i8, out: i8}
  - {in: i8, out: f32}
  - {in: i8, out: f16}
  - {in: i8, out: bf16}
layouts: [rrr]
repack: true
tiles:
  - {m: 1024, n: 1024, k: 256}
---
name: gemm_cpu_linear
dtypes: [f32, f16, bf16, {in: f16, out: f32}, {in: bf16, out: f32}, {in: i8, out: i32}, {in: i8, out: i8}]
layouts: [rcr]
repack: true
tiles:
  - {m: 1024, n: 1024, k: 256}
---
name: gemm_cpu_transposed
layouts: [crr, ccr]
tiles:
  - {m: 1024, n: 1024, k: 256}
---
# The thin operand of a streamed tile may have any strides, so two layouts cover all.
name: gemm_cpu_few_rows
layouts: [rrr, rcr]
tiles:
  - {m: 16, n: 2048, k: 256}
---
name: gemm_cpu_few_columns
layouts: [rrr, crr]
tiles:
  - {m: 2048, n: 16, k: 256}
---
# Tiny matrices, or a tiny n and k. A and B may have any strides.
name: gemm_cpu_small
layouts: [rrr]
tiles:
  - {m: 64, n: 64, k: 256, path: small}
