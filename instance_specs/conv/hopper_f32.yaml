# f32 on wgmma: with all of its bits in three limbs, or rounded to TF32 where the call allows that.
defaults:
  version: 1
  op: conv
  kernel: hopper
  targets: [sm_90a]
  dtypes: [f32]
  layouts: [nhwc]
  specializations: [default]
  repack: true
---
name: conv_hopper_limbs
directions: [forward, backward_data]
tiles:
  - {m: 128, n: [32, 64, 96, 128], k: 32, limbs: true}
---
name: conv_hopper_limbs_weight
directions: [backward_weight]
tiles:
  - {m: 128, n: 128, k: 32, sliced: true, limbs: true}
  - {m: 64, n: 128, k: 32, swap: true, sliced: true, limbs: true}
---
name: conv_hopper_limbs_pointwise
layouts: [nchw]
specializations: [filter1x1_stride1_pad0]
directions: [forward]
tiles:
  - {m: [32, 64, 128], n: 128, k: 32, swap: true, limbs: true}
---
name: conv_hopper_limbs_pointwise_data
layouts: [nchw]
specializations: [filter1x1_stride1_pad0]
directions: [backward_data]
tiles:
  - {m: 128, n: 128, k: 32, swap: true, limbs: true}
---
name: conv_hopper_tf32
precision: tf32
directions: [forward]
tiles:
  - {m: 128, n: 256, k: 32}
  - {m: 128, n: 128, k: 32, pingpong: true}
  - {m: 192, n: 64, k: 32, swap: true, pingpong: true}
  - {m: 64, n: 64, k: 32}
