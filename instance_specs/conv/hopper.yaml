# Convolution with TMA's im2col mode and wgmma, for one group. With `repack`, an instance also takes `nchw`.
defaults:
  version: 1
  op: conv
  kernel: hopper
  targets: [sm_90a]
  dtypes: [f16, bf16]
  layouts: [nhwc]
---
name: conv_hopper_data
specializations: [default]
directions: [forward, backward_data]
repack: true
tiles:
  - {m: 128, n: 256, k: 64}
  - {m: 128, n: 128, k: 64, pingpong: true}
  - {m: 192, n: 64, k: 64, swap: true, pingpong: true}
  - {m: 96, n: 128, k: 64}
  - {m: 64, n: 64, k: 64}
---
# For transposed convolutions with a bias or an activation. Those with neither run on the kernels above.
name: conv_hopper_transposed
specializations: [default]
directions: [backward_data]
repack: true
tiles:
  - {m: 128, n: 128, k: 64, pingpong: true, bias: true}
  - {m: 192, n: 64, k: 64, swap: true, pingpong: true, bias: true}
---
name: conv_hopper_forward_narrow
specializations: [default]
directions: [forward]
repack: true
tiles:
  - {m: 256, n: 32, k: 32}
---
name: conv_hopper_data_few_channels
specializations: [default]
directions: [backward_data]
repack: true
tiles:
  - {m: 256, n: 16, k: 64}
---
name: conv_hopper_forward_few_channels
specializations: [odd_c]
directions: [forward]
repack: true
tiles:
  - {m: 256, n: 64, k: 32}
---
name: conv_hopper_weight
specializations: [default]
directions: [backward_weight]
repack: true
tiles:
  - {m: 64, n: [64, 96, 128, 224], k: 64, sliced: true}
  - {m: 128, n: 128, k: 64, sliced: true}
  - {m: 128, n: [128, 192], k: 64}
---
name: conv_hopper_weight_few_channels
specializations: [odd_c]
directions: [backward_weight]
repack: true
tiles:
  - {m: 64, n: [96, 128, 224], k: 64, sliced: true}
  - {m: 128, n: 128, k: 64, sliced: true}
---
name: conv_hopper_i8
dtypes: [{in: i8, out: i32}, {in: i8, out: i8}]
specializations: [default]
directions: [forward]
repack: true
tiles:
  - {m: 128, n: 128, k: 64, pingpong: true}
---
# Pointwise convolutions run the kernels of gemm/hopper.yaml.
name: conv_hopper_pointwise
specializations: [filter1x1_stride1_pad0]
directions: [forward, backward_data]
tiles:
  - {m: 128, n: 256, k: 64, stages: 3}
  - {m: 128, n: 128, k: 64, pingpong: true}
  - {m: [64, 96], n: 128, k: 64}
---
name: conv_hopper_pointwise_weight
specializations: [filter1x1_stride1_pad0]
directions: [backward_weight]
tiles:
  - {m: 128, n: 128, k: 64, stages: 5}
  - {m: 64, n: 128, k: 64}
  - {m: 64, n: 64, k: 128}
  - {m: 64, n: 64, k: 128, sliced: true}
---
# Each image is a product of its own. An input is copied only if its rows do not start on 16 bytes.
name: conv_hopper_pointwise_channels_first
layouts: [nchw]
specializations: [filter1x1_stride1_pad0]
directions: [forward, backward_data]
repack: true
tiles:
  - {m: 128, n: 256, k: 64, stages: 3}
  - {m: [64, 96], n: 128, k: 64}
  - {m: 128, n: 128, k: 64, stages: 5}
