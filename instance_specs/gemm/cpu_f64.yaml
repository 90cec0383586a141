# f64 GEMM on CPUs, in the tiles of cpu.yaml.
defaults:
  version: 1
  op: gemm
  kernel: cpu_packed
  targets: [cpu-avx2, cpu-avx512, cpu-neon]
  dtypes: [f64]
  specializations: [mnk_padding]
---
name: gemm_cpu_f64
layouts: [rrr, rcr]
repack: true
tiles:
  - {m: 1024, n: 1024, k: 256}
---
name: gemm_cpu_f64_transposed
layouts: [crr, ccr]
tiles:
  - {m: 1024, n: 1024, k: 256}
---
name: gemm_cpu_f64_few_rows
layouts: [rrr, rcr]
tiles:
  - {m: 16, n: 2048, k: 256}
---
name: gemm_cpu_f64_few_columns
layouts: [rrr, crr]
tiles:
  - {m: 2048, n: 16, k: 256}
---
name: gemm_cpu_f64_small
layouts: [rrr]
tiles:
  - {m: 64, n: 64, k: 256, path: small}
