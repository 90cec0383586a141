# Experts of 4 bits. `on_demand` and `build --workload` derive other weights, types and gates from these tiles.
defaults:
  version: 1
  op: experts
  dtypes: [bf16]
  weights: [u4]
  layouts: [rr]
  epilogues: ["silu(gate) * up"]
  repack: true
---
name: experts_cpu_quantised
kernel: cpu_packed
targets: [cpu-avx2, cpu-avx512, cpu-neon]
tiles:
  - {m: 16, n: 2048, k: 256}
  - {m: 1024, n: 1024, k: 256}
---
name: experts_cpu_mxfp4
kernel: cpu_packed
targets: [cpu-avx2, cpu-avx512, cpu-neon]
weights: [f4e2m1]
epilogues:
  - formula: "(clamp(up, -limit, limit) + 1) * (minimum(gate, limit) * sigmoid(alpha * minimum(gate, limit)))"
    operands: {limit: scalar, alpha: scalar}
    gating: pairs
tiles:
  - {m: 16, n: 2048, k: 256}
  - {m: 1024, n: 1024, k: 256}
---
name: experts_gpu_quantised
kernel: block_mma
targets: [amd, nvidia]
tiles:
  - {m: 16, n: 128, k: 128, threads: 256, repack: false}
  - {m: 64, n: 128, k: 64}
---
name: experts_gpu_mxfp4
kernel: block_mma
targets: [amd, nvidia]
weights: [f4e2m1]
epilogues:
  - formula: "(clamp(up, -limit, limit) + 1) * (minimum(gate, limit) * sigmoid(alpha * minimum(gate, limit)))"
    operands: {limit: scalar, alpha: scalar}
    gating: pairs
tiles:
  - {m: 16, n: 128, k: 128, threads: 256, repack: false}
  - {m: 64, n: 128, k: 64}
---
name: experts_nvidia_few_quantised
kernel: few_rows
targets: [nvidia]
tiles:
  - {m: 8, n: 32, k: 512, threads: 128, group: 128}
  - {m: 16, n: 64, k: 128, threads: 128, waves_across: 2}
---
name: experts_nvidia_few_mxfp4
kernel: few_rows
targets: [nvidia]
weights: [f4e2m1]
epilogues:
  - formula: "(clamp(up, -limit, limit) + 1) * (minimum(gate, limit) * sigmoid(alpha * minimum(gate, limit)))"
    operands: {limit: scalar, alpha: scalar}
    gating: pairs
tiles:
  - {m: 8, n: 32, k: 512, threads: 128}
  - {m: 32, n: 128, k: 128, threads: 128, waves_across: 4}
---
name: experts_amd_few_quantised
kernel: few_rows
targets: [amd]
tiles:
  - {m: 16, n: 64, k: 256}
---
name: experts_amd_few_mxfp4
kernel: few_rows
targets: [amd]
weights: [f4e2m1]
epilogues:
  - formula: "(clamp(up, -limit, limit) + 1) * (minimum(gate, limit) * sigmoid(alpha * minimum(gate, limit)))"
    operands: {limit: scalar, alpha: scalar}
    gating: pairs
tiles:
  - {m: 16, n: 64, k: 256}
