# Convolutions with few channels in a group. One kernel serves both directions and every layout.
defaults:
  version: 1
  op: conv
  kernel: patch_mma
  targets: [amd, nvidia]
  dtypes: [f16, bf16]
  layouts: [nhwc]
  specializations: [default]
  directions: [forward, backward_data]
  repack: true
---
name: conv_narrow_groups
tiles:
  - {m: 128, n: 4, k: 4, groups: 4}
  - {m: 128, n: 8, k: 8, groups: 4}
  - {m: 64, n: 32, k: 32, groups: 2}
---
name: conv_few_channels
tiles:
  - {m: 256, n: 16, k: [16, 32]}
  - {m: 128, n: 32, k: 32}
  - {m: 256, n: 32, k: 4}
