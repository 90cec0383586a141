# Manifest version 2, as released. The library beside it was built from this file. Never regenerate or edit either.
defaults:
  version: 1
  op: gemm
  specializations: [mnk_padding]
---
kernel: cpu_packed
targets: [cpu-avx2, cpu-neon]
dtypes: [f32]
epilogues:
  - {formula: "relu(acc + skip)", operands: {skip: full}}
  - {formula: "silu(gate) * up", gating: halves}
  - {formula: "minimum(acc * g, cap)", operands: {g: column, cap: scalar}}
tiles:
  - {m: 96, n: 256, k: 256}
---
kernel: block_mma
targets: [mi300x]
dtypes: [f16]
epilogues:
  - {formula: "acc + skip", operands: {skip: full}}
tiles:
  - {m: [32, 64], n: 64, k: 32}
