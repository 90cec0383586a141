# Grouped GEMM on CPUs, on the tiles of the dense one.
defaults:
  version: 1
  op: grouped_gemm
  kernel: cpu_packed
  targets: [cpu-avx2, cpu-avx512, cpu-neon]
  dtypes: [f32, f16, bf16]
  layouts: [rrr, rcr]
  specializations: [mnk_padding]
---
# These two take every valid problem.
name: grouped_cpu_rows
repack: true
tiles:
  - {m: 1024, n: 1024, k: 256}
---
name: grouped_cpu_weights
directions: [weights]
layouts: [crr]
repack: true
tiles:
  - {m: 1024, n: 1024, k: 256}
---
name: grouped_cpu_few_rows
tiles:
  - {m: 16, n: 2048, k: 256}
