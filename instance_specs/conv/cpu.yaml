# Convolution on CPUs. Each instance takes any strides and size; its layout is the one that it is fast in.
defaults:
  version: 1
  op: conv
  kernel: cpu_packed
  targets: [cpu-avx2, cpu-avx512, cpu-neon]
  layouts: [nhwc]
  specializations: [default]
---
name: conv_cpu
dtypes: [f32, f16, bf16]
directions: [forward, backward_data, backward_weight]
layouts: [nhwc, nchw]
specializations: [default, filter1x1_stride1_pad0]
tiles:
  - {m: 1024, n: 1024, k: 256}
---
name: conv_cpu_i8
dtypes: [{in: i8, out: i32}, {in: i8, out: i8}]
layouts: [nhwc, nchw]
specializations: [default, filter1x1_stride1_pad0]
tiles:
  - {m: 1024, n: 1024, k: 256}
---
name: conv_cpu_mixed
dtypes:
  - {in: f32, out: f16}
  - {in: f32, out: bf16}
  - {in: f16, out: f32}
  - {in: f16, out: bf16}
  - {in: bf16, out: f32}
  - {in: bf16, out: f16}
directions: [forward, backward_data, backward_weight]
tiles:
  - {m: 1024, n: 1024, k: 256}
---
name: conv_cpu_i8_to_float
dtypes: [{in: i8, out: f32}, {in: i8, out: f16}, {in: i8, out: bf16}]
tiles:
  - {m: 1024, n: 1024, k: 256}
---
name: conv_cpu_i8_backward
dtypes: [{in: i8, out: i32}, {in: i8, out: f32}]
directions: [backward_data, backward_weight]
tiles:
  - {m: 1024, n: 1024, k: 256}
---
name: conv_cpu_depthwise
dtypes: [f32, f16, bf16]
directions: [forward, backward_data, backward_weight]
tiles:
  - {m: 1024, n: 256, k: 64, path: depthwise, depth: 64}
---
name: conv_cpu_depthwise_i8
dtypes: [{in: i8, out: i32}, {in: i8, out: i8}]
tiles:
  - {m: 1024, n: 256, k: 64, path: depthwise, depth: 64}
---
name: conv_cpu_grouped
dtypes: [f32, f16, bf16]
directions: [forward, backward_data, backward_weight]
tiles:
  - {m: 1024, n: 128, k: 32, path: grouped, depth: 32}
---
name: conv_cpu_planar
dtypes: [f32, f16, bf16]
directions: [forward, backward_data, backward_weight]
layouts: [nchw]
tiles:
  - {m: 32, n: 1024, k: 1024, path: planar}
---
name: conv_cpu_grouped_i8
dtypes: [{in: i8, out: i32}, {in: i8, out: i8}]
tiles:
  - {m: 1024, n: 128, k: 32, path: grouped, depth: 32}
---
name: conv_cpu_planar_i8
dtypes: [{in: i8, out: i32}, {in: i8, out: i8}]
layouts: [nchw]
tiles:
  - {m: 32, n: 1024, k: 1024, path: planar}
---
# Rows of a few pixels, as in a step of a state-space model.
name: conv_cpu_depthwise_short_rows
dtypes: [f32, f16, bf16]
directions: [forward, backward_data, backward_weight]
layouts: [nchw]
tiles:
  - {m: 1024, n: 256, k: 64, path: depthwise, depth: 64}
---
# Few channels out of a transposed convolution, as in an inverse STFT or a generator's last layer.
name: conv_cpu_overlapped
dtypes: [f32, f16, bf16]
directions: [backward_data]
layouts: [nhwc, nchw]
tiles:
  - {m: 1024, n: 1024, k: 256, path: overlapped}
