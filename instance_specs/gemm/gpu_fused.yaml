# GEMM with a residual or a gate on GPUs. Activations are arguments, so each formula here stands for all of its form:
# `f(acc + skip)`, `f(acc) + skip` and `f(gate) * up`. Each tile is also one of the plain instances'.
defaults:
  version: 1
  op: gemm
  kernel: block_mma
  dtypes: [f16, bf16]
  layouts: [rcr]
  specializations: [mnk_padding]
  epilogues:
    - {formula: "relu(acc + skip)", operands: {skip: full}}
    - {formula: "silu(gate) * up", gating: halves}
    - {formula: "silu(gate) * up", gating: pairs}
---
# These take every valid problem.
name: gemm_gpu_fused_general
targets: [amd, nvidia]
layouts: [rrr]
repack: true
tiles:
  - {m: 128, n: 128, k: 32}
---
name: gemm_amd_fused
targets: [amd]
tiles:
  - {m: 128, n: 128, k: 32}
  - {m: 64, n: 64, k: 64}
  - {m: 16, n: 64, k: 64}
---
name: gemm_nvidia_fused
targets: [nvidia, not sm_90a]
tiles:
  - {m: 128, n: 128, k: 32}
  - {m: 64, n: 64, k: 64}
  - {m: 16, n: 64, k: 128}
