# Convolution with a residual on CPUs: `f(acc + skip)` and `f(acc) + skip`, for any activation f or none.
defaults:
  version: 1
  op: conv
  kernel: cpu_packed
  targets: [cpu-avx2, cpu-avx512, cpu-neon]
  dtypes: [f32, f16, bf16]
  directions: [forward, backward_data]
  layouts: [nhwc, nchw]
  specializations: [default]
  epilogues:
    - {formula: "relu(acc + skip)", operands: {skip: full}}
---
# These take every valid problem. A residual with other strides than the output's is copied first.
name: conv_cpu_fused
repack: true
tiles:
  - {m: 1024, n: 1024, k: 256}
---
# These run on the kernels of the fused GEMMs.
name: conv_cpu_fused_pointwise
directions: [forward]
specializations: [filter1x1_stride1_pad0]
tiles:
  - {m: 1024, n: 1024, k: 256}
---
name: conv_cpu_fused_depthwise
directions: [forward]
layouts: [nhwc]
tiles:
  - {m: 1024, n: 256, k: 64, path: depthwise, depth: 64}
---
name: conv_cpu_fused_planar
directions: [forward]
layouts: [nchw]
tiles:
  - {m: 32, n: 1024, k: 1024, path: planar}
