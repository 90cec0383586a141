# For each direction and pair of types on each GPU, one instance that takes every valid problem: it loads single
# elements, through 64-bit indices.
defaults:
  version: 1
  op: conv
  kernel: block_mma
  targets: [amd, nvidia]
  layouts: [nhwc]
  specializations: [odd_c]
  repack: true
---
name: conv_gpu_general
dtypes:
  - f32
  - {in: f32, out: f16}
  - {in: f32, out: bf16}
  - f16
  - {in: f16, out: f32}
  - {in: f16, out: bf16}
  - bf16
  - {in: bf16, out: f32}
  - {in: bf16, out: f16}
directions: [forward, backward_data, backward_weight]
tiles:
  - {m: 64, n: 64, k: 16, vector: 1}
---
name: conv_gpu_general_8bit
dtypes:
  - {in: i8, out: i32}
  - {in: i8, out: i8}
  - {in: i8, out: f32}
  - {in: i8, out: f16}
  - {in: i8, out: bf16}
directions: [forward]
tiles:
  - {m: 64, n: 64, k: 32, vector: 1}
---
name: conv_gpu_general_8bit_backward
dtypes: [{in: i8, out: i32}, {in: i8, out: f32}]
directions: [backward_data, backward_weight]
tiles:
  - {m: 32, n: 32, k: 32, vector: 1}
