# Products with a quantised weight. `on_demand` and `build --workload` derive other formulas and outputs from these tiles.
defaults:
  version: 1
  op: gemm
  kernel: cpu_packed
  targets: [cpu-avx2, cpu-avx512, cpu-neon]
  specializations: [mnk_padding]
  repack: true
---
# Either tile takes any number of rows. `batch_invariant` uses the second.
name: gemm_cpu_weights
dtypes: [f32, f16, bf16]
weights: [u4, u8, f4e2m1, f8e4m3]
tiles:
  - {m: 16, n: 2048, k: 256}
  - {m: 1024, n: 1024, k: 256}
---
name: gemm_cpu_weights_gated
dtypes: [bf16]
weights: [u4]
epilogues: ["silu(gate) * up", {formula: "silu(gate) * up", gating: pairs}]
tiles:
  - {m: 16, n: 2048, k: 256}
  - {m: 1024, n: 1024, k: 256}
---
defaults:
  version: 1
  op: gemm
  kernel: block_mma
  targets: [amd, nvidia]
  specializations: [mnk_padding]
---
name: gemm_gpu_weights
dtypes: [f16, bf16]
weights: [u4, u8, f4e2m1, f8e4m3]
tiles:
  - {m: 128, n: 128, k: 64, repack: true}
---
name: gemm_gpu_weights_gated
dtypes: [bf16]
weights: [u4]
epilogues: ["silu(gate) * up", {formula: "silu(gate) * up", gating: pairs}]
tiles:
  - {m: 128, n: 128, k: 64, repack: true}
---
# On NVIDIA, few_rows is about three times as fast as these.
name: gemm_amd_weights_few_rows
targets: [amd]
dtypes: [f16, bf16]
weights: [u4, u8, f4e2m1, f8e4m3]
tiles:
  - {m: 16, n: 128, k: 128, threads: 256}
---
name: gemm_amd_weights_few_rows_gated
targets: [amd]
dtypes: [bf16]
weights: [u4]
epilogues: ["silu(gate) * up", {formula: "silu(gate) * up", gating: pairs}]
tiles:
  - {m: 16, n: 128, k: 128, threads: 256}
