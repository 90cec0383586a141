# Groups of rows by 4-bit weights. `on_demand` and `build --workload` derive the other types from these tiles.
defaults:
  version: 1
  op: grouped_gemm
  dtypes: [bf16]
  weights: [u4]
  repack: true
---
name: grouped_cpu_quantised
kernel: cpu_packed
targets: [cpu-avx2, cpu-avx512, cpu-neon]
tiles:
  - {m: 16, n: 2048, k: 256}
  - {m: 1024, n: 1024, k: 256}
---
name: grouped_gpu_quantised
kernel: block_mma
targets: [amd, nvidia]
tiles:
  - {m: 16, n: 128, k: 128, threads: 256, repack: false}
  - {m: 64, n: 128, k: 64}
---
name: grouped_few_quantised
kernel: few_rows
targets: [amd, nvidia]
tiles:
  - {m: 16, n: 64, k: 256}
