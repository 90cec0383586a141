# The residual, on the tiles of hopper.yaml that ResNet-50 uses most. Activations are arguments.
defaults:
  version: 1
  op: conv
  kernel: hopper
  targets: [sm_90a]
  dtypes: [f16, bf16]
  layouts: [nhwc]
  epilogues:
    - {formula: "relu(acc + skip)", operands: {skip: full}}
---
name: conv_hopper_residual
specializations: [default]
directions: [forward, backward_data]
repack: true
tiles:
  - {m: 128, n: 128, k: 64, pingpong: true}
---
name: conv_hopper_residual_forward
specializations: [default]
directions: [forward]
repack: true
tiles:
  - {m: 128, n: 256, k: 64}
  - {m: 192, n: 64, k: 64, swap: true, pingpong: true}
  - {m: 96, n: 128, k: 64}
---
# These run the kernels of gemm/hopper_fused.yaml.
name: conv_hopper_residual_pointwise
specializations: [filter1x1_stride1_pad0]
directions: [forward, backward_data]
tiles:
  - {m: 128, n: 256, k: 64, stages: 3}
  - {m: 128, n: 128, k: 64, pingpong: true}
  - {m: 64, n: 128, k: 64}
---
name: conv_hopper_residual_pointwise_forward
specializations: [filter1x1_stride1_pad0]
directions: [forward]
tiles:
  - {m: 96, n: 128, k: 64}
