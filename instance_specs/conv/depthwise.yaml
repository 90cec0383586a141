# One channel and one filter in a group. The nchw instances take any strides.
defaults:
  version: 1
  op: conv
  kernel: depthwise
  targets: [amd, nvidia]
  dtypes: [f32, f16, bf16]
  layouts: [nhwc, nchw]
---
name: conv_depthwise
directions: [forward, backward_data, backward_weight]
tiles:
  - {}
---
# For the transposed convolutions with a bias or an activation that no strip takes.
name: conv_depthwise_transposed
layouts: [nchw]
directions: [backward_data]
tiles:
  - {bias: true}
---
# Strips, for flat images. An instance takes a wider filter in several turns.
name: conv_depthwise_strips
directions: [forward, backward_data, backward_weight]
tiles:
  - {taps: [3, 5, 7]}
---
# Backward-data needs none of these: it takes a stride as phases.
name: conv_depthwise_strided
directions: [forward, backward_weight]
tiles:
  - {taps: [3, 5], stride: 2}
---
# With one group a thread, there are registers for longer strips or more taps.
name: conv_depthwise_long
layouts: [nchw]
directions: [forward, backward_data]
tiles:
  - {points: 14, taps: [3, 5, 7]}
  - {taps: 16}
