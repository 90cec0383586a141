# A layer of experts on CPUs. The streamed tile is for few tokens: it reads each chosen expert once, in place.
defaults:
  version: 1
  op: experts
  kernel: cpu_packed
  targets: [cpu-avx2, cpu-avx512, cpu-neon]
  specializations: [mnk_padding]
  repack: true
---
# The activation is an argument, so these serve each `f(gate) * up`.
name: experts_cpu
dtypes: [f32, f16, bf16]
layouts: [cc, rr, cr, rc]
epilogues:
  - {formula: "silu(gate) * up", gating: halves}
tiles:
  - {m: 1024, n: 1024, k: 256}
  - {m: 16, n: 2048, k: 256}
---
name: experts_cpu_gpt_oss
dtypes: [f32, bf16]
layouts: [rr]
epilogues:
  - formula: "(clamp(up, -limit, limit) + 1) * (minimum(gate, limit) * sigmoid(alpha * minimum(gate, limit)))"
    operands: {limit: scalar, alpha: scalar}
    gating: pairs
tiles:
  - {m: 1024, n: 1024, k: 256}
  - {m: 16, n: 2048, k: 256}
