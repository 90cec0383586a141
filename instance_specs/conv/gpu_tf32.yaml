# Convolutions in f32 that allow TF32, as PyTorch's do by default. With `repack`, an `nhwc` instance takes `nchw` too.
# The tiles are chosen by their registers and shared memory, not by measurement.
defaults:
  version: 1
  op: conv
  kernel: block_mma
  targets: [gfx942, nvidia, not sm_75]
  dtypes: [f32]
  precision: tf32
  layouts: [nhwc]
  specializations: [default]
  directions: [forward, backward_data, backward_weight]
---
name: conv_tf32
repack: true
tiles:
  - {m: 128, n: [64, 128], k: 32, index_bits: 32}
---
name: conv_tf32_small
targets: [gfx942, nvidia, not sm_75, not sm_90a]
repack: true
tiles:
  - {m: 64, n: 64, k: 32, index_bits: 32}
---
name: conv_tf32_few_columns
directions: [forward, backward_data]
repack: true
tiles:
  - {m: 128, n: 32, k: 32, index_bits: 32}
---
name: conv_tf32_few_filters
directions: [backward_weight]
repack: true
tiles:
  - {m: 32, n: 128, k: 32, index_bits: 32}
---
# These run the kernels of the GEMM specs, and copy nothing.
name: conv_tf32_1x1
layouts: [nchw]
specializations: [filter1x1_stride1_pad0]
directions: [forward, backward_data]
tiles:
  - {m: 128, n: 128, k: 32}
