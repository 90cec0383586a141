# GEMM with a residual or a gate on CPUs. Activations are arguments, so each formula here stands for all of its form:
# `f(acc + skip)`, `f(acc) + skip` and `f(gate) * up`. Each tile is also one of the plain instances'.
defaults:
  version: 1
  op: gemm
  kernel: cpu_packed
  targets: [cpu-avx2, cpu-avx512, cpu-neon]
  dtypes: [f32, f16, bf16]
  layouts: [rrr, rcr]
  specializations: [mnk_padding]
  epilogues:
    - {formula: "relu(acc + skip)", operands: {skip: full}}
    - {formula: "silu(gate) * up", gating: halves}
    - {formula: "silu(gate) * up", gating: pairs}
---
# These take every valid problem.
name: gemm_cpu_fused
repack: true
tiles:
  - {m: 1024, n: 1024, k: 256}
---
name: gemm_cpu_fused_few_rows
tiles:
  - {m: 16, n: 2048, k: 256}
