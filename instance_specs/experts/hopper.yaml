# A layer of experts with TMA and wgmma. Each tile makes two kernels, of which the first gathers its rows.
defaults:
  version: 1
  op: experts
  kernel: hopper
  targets: [sm_90a]
  dtypes: [bf16]
  specializations: [mnk_padding]
  repack: true
---
# The activation is an argument, so these serve each `f(gate) * up`.
name: experts_hopper
dtypes: [f16, bf16]
layouts: [cc]
epilogues: ["silu(gate) * up"]
tiles:
  - {m: 16, n: 64, k: 128}
  - {m: 64, n: 128, k: 64}
  - {m: 128, n: 256, k: 64, stages: 3}
---
name: experts_hopper_bf16
layouts: [cc]
epilogues: ["silu(gate) * up"]
tiles:
  - {m: 128, n: 192, k: 64, pingpong: true}
---
name: experts_hopper_gpt_oss
layouts: [rr]
epilogues:
  - formula: "(clamp(up, -limit, limit) + 1) * (minimum(gate, limit) * sigmoid(alpha * minimum(gate, limit)))"
    operands: {limit: scalar, alpha: scalar}
    gating: pairs
tiles:
  - {m: 16, n: 64, k: 128}
  - {m: 64, n: 128, k: 64}
  - {m: 128, n: 256, k: 64, stages: 3}
