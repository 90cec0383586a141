# Convolution as an implicit GEMM. An `nhwc` instance also takes `gnhwc`; with `repack` it takes `nchw` and odd channel
# counts too, through copies. The tiles are the best few of a sweep over ResNet-50 on sm_90a, made shallower where a
# target has less shared memory or fewer registers.
defaults:
  version: 1
  op: conv
  kernel: block_mma
  layouts: [nhwc]
  specializations: [default]
  directions: [forward, backward_data, backward_weight]
---
name: conv_nvidia_16bit
targets: [nvidia]
dtypes: [f16, bf16]
repack: true
tiles:
  - {m: 128, n: 128, k: 64, index_bits: 32}
  - {m: 128, n: 64, k: 64, stages: 3, index_bits: 32}
  - {m: 64, n: 128, k: 64, stages: 3, index_bits: 32}
  - {m: 64, n: 64, k: 64, index_bits: 32}
---
# Three stages of these do not fit in its 64 KB.
name: conv_sm_75_f16
targets: [sm_75]
dtypes: [f16]
repack: true
tiles:
  - {m: 128, n: 64, k: 32, index_bits: 32}
  - {m: 64, n: 128, k: 32, index_bits: 32}
---
name: conv_amd_16bit
targets: [amd]
dtypes: [f16, bf16]
repack: true
tiles:
  - {m: 128, n: 128, k: 32, index_bits: 32}
  - {m: 128, n: 64, k: 32, index_bits: 32}
  - {m: 64, n: 64, k: 64, index_bits: 32}
---
name: conv_amd_16bit_few_filters
targets: [amd]
dtypes: [f16, bf16]
directions: [backward_weight]
repack: true
tiles:
  - {m: 64, n: 128, k: 32, index_bits: 32}
---
name: conv_gpu_f32
targets: [amd, nvidia]
dtypes: [f32]
repack: true
tiles:
  - {m: 128, n: 64, k: 16, index_bits: 32}
---
name: conv_gpu_f32_wide
targets: [amd, nvidia]
dtypes: [f32]
directions: [forward, backward_weight]
repack: true
tiles:
  - {m: 64, n: 128, k: 16, index_bits: 32}
---
name: conv_gpu_i8
targets: [amd, nvidia, not gfx906]
dtypes: [{in: i8, out: i32}, {in: i8, out: i8}]
directions: [forward]
repack: true
tiles:
  - {m: 128, n: 64, k: 64, index_bits: 32}
---
# A network's first layer: three channels are padded to four, and its gradient has few columns.
name: conv_gpu_few_channels
targets: [amd, nvidia]
dtypes: [f16, bf16]
directions: [forward]
repack: true
tiles:
  - {m: 128, n: 64, k: 32, vector: 4, index_bits: 32}
---
name: conv_gpu_few_columns
targets: [amd, nvidia]
dtypes: [f16, bf16]
directions: [backward_data]
repack: true
tiles:
  - {m: 128, n: 16, k: 32, index_bits: 32}
---
name: conv_gpu_odd_c
targets: [amd, nvidia]
dtypes: [f32, f16, bf16]
specializations: [odd_c]
tiles:
  - {m: 64, n: 32, k: 32}
---
name: conv_gpu_nchw
targets: [amd, nvidia]
dtypes: [f32]
layouts: [nchw]
tiles:
  - {m: 64, n: 64, k: 16}
---
name: conv_gpu_strided_1x1
targets: [amd, nvidia, not sm_90a]
dtypes: [f16, bf16]
specializations: [filter1x1_pad0]
tiles:
  - {m: 128, n: 128, k: 32}
---
# These run the kernels of the GEMM specs.
name: conv_gpu_1x1
targets: [amd, nvidia, not sm_90a]
dtypes: [f16, bf16]
layouts: [nhwc, nchw]
specializations: [filter1x1_stride1_pad0]
tiles:
  - {m: 128, n: 128, k: 32}
  - {m: 64, n: 64, k: 64}
---
# For images such as 14x14, whose pixels number a multiple of 4 but not of 8.
name: conv_gpu_1x1_half_aligned
targets: [amd, nvidia, not sm_90a]
dtypes: [f16, bf16]
layouts: [nchw]
directions: [forward, backward_data]
specializations: [filter1x1_stride1_pad0]
tiles:
  - {m: 128, n: 64, k: 32, vector: 4}
---
# With several images this gradient is no GEMM. These tiles, and the one above, are not measured.
name: conv_gpu_1x1_weight_16bit
targets: [amd, nvidia, not sm_90a]
dtypes: [f16, bf16]
layouts: [nchw]
directions: [backward_weight]
specializations: [filter1x1_pad0]
tiles:
  - {m: 128, n: 128, k: 32, vector: [4, 8], pixel_vectors: true}
  - {m: 64, n: 64, k: 64, pixel_vectors: true}
---
name: conv_gpu_1x1_weight_f32
targets: [amd, nvidia, not sm_90a]
dtypes: [f32]
layouts: [nchw]
directions: [backward_weight]
specializations: [filter1x1_pad0]
tiles:
  - {m: 128, n: 128, k: 16, pixel_vectors: true}
  - {m: 64, n: 64, k: 16, pixel_vectors: true}
---
name: conv_nvidia_1x1_f32
targets: [nvidia]
dtypes: [f32]
layouts: [nhwc, nchw]
specializations: [filter1x1_stride1_pad0]
tiles:
  - {m: 128, n: 128, k: 32}
  - {m: 64, n: 64, k: 32}
---
name: conv_amd_1x1_f32
targets: [amd]
dtypes: [f32]
layouts: [nhwc, nchw]
specializations: [filter1x1_stride1_pad0]
tiles:
  - {m: 128, n: 128, k: 16}
  - {m: 32, n: 64, k: 32}
