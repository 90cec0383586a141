# Layers of experts with block_mma. The tiles are those of the dense specs, and are not measured here.
defaults:
  version: 1
  op: experts
  kernel: block_mma
  targets: [amd, nvidia]
  dtypes: [bf16]
  layouts: [cc]
  epilogues: ["silu(gate) * up"]
---
# These two take every valid problem. The four layouts share their kernels, and spare a copy of the weights.
name: experts_gpu_general_16bit
dtypes: [f16, bf16]
layouts: [cc, rr, cr, rc]
repack: true
tiles:
  - {m: 128, n: 128, k: 32}
---
name: experts_gpu_general_f32
dtypes: [f32]
layouts: [cc, rr, cr, rc]
repack: true
tiles:
  - {m: 64, n: 64, k: 16}
---
name: experts_gpu_few_tokens
targets: [amd, nvidia, not sm_90a]
tiles:
  - {m: 16, n: 64, k: 64}
---
name: experts_gpu_general_gpt_oss
layouts: [rr]
epilogues:
  - formula: "(clamp(up, -limit, limit) + 1) * (minimum(gate, limit) * sigmoid(alpha * minimum(gate, limit)))"
    operands: {limit: scalar, alpha: scalar}
    gating: pairs
repack: true
tiles:
  - {m: 128, n: 128, k: 32}
---
name: experts_gpu_few_tokens_gpt_oss
targets: [amd, nvidia, not sm_90a]
layouts: [rr]
epilogues:
  - formula: "(clamp(up, -limit, limit) + 1) * (minimum(gate, limit) * sigmoid(alpha * minimum(gate, limit)))"
    operands: {limit: scalar, alpha: scalar}
    gating: pairs
tiles:
  - {m: 16, n: 64, k: 64}
