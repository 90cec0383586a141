# The residual and the gate, on the tiles of hopper.yaml that win most often. Activations are arguments, so each
# formula stands for all of its form. block_mma's general instances take what these do not.
defaults:
  version: 1
  op: gemm
  kernel: hopper
  targets: [sm_90a]
  dtypes: [f16, bf16]
  specializations: [mnk_padding]
  repack: true
---
name: gemm_hopper_residual
layouts: [rrr, rcr]
epilogues:
  - {formula: "acc + skip", operands: {skip: full}}
tiles:
  - {m: 128, n: 256, k: 64, stages: 3}
  - {m: 128, n: 128, k: 64, pingpong: true}
  - {m: 64, n: 128, k: 64}
  - {m: 32, n: 64, k: 128}
---
name: gemm_hopper_residual_linear
layouts: [rcr]
epilogues:
  - {formula: "acc + skip", operands: {skip: full}}
tiles:
  - {m: 128, n: [192, 224], k: 64}
  - {m: 128, n: 128, k: 64, stages: 5}
  - {m: 96, n: 128, k: 64}
  - {m: [8, 64], n: 64, k: 128}
---
# In this layout one kernel serves both gatings.
name: gemm_hopper_gated_linear
layouts: [rcr]
epilogues:
  - {formula: "silu(gate) * up", gating: halves}
  - {formula: "silu(gate) * up", gating: pairs}
tiles:
  - {m: 128, n: 256, k: 64, stages: 3}
  - {m: 128, n: [192, 224], k: 64}
  - {m: 128, n: [128, 192], k: 64, pingpong: true}
  - {m: 64, n: 128, k: 64}
  - {m: [8, 16, 32, 64], n: 64, k: 128}
---
name: gemm_hopper_gated_row_major
layouts: [rrr]
epilogues:
  - {formula: "silu(gate) * up", gating: halves}
  - {formula: "silu(gate) * up", gating: pairs}
tiles:
  - {m: 128, n: 256, k: 64, stages: 3}
  - {m: 64, n: 128, k: 64}
  - {m: 32, n: 64, k: 128}
