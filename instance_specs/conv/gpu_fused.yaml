# Convolution with a residual on GPUs: `f(acc + skip)` and `f(acc) + skip`, for any activation f or none.
defaults:
  version: 1
  op: conv
  kernel: block_mma
  dtypes: [f16, bf16]
  layouts: [nhwc]
  epilogues:
    - {formula: "relu(acc + skip)", operands: {skip: full}}
---
# These take every valid problem.
name: conv_gpu_fused_general
targets: [amd, nvidia]
directions: [forward, backward_data]
specializations: [odd_c]
repack: true
tiles:
  - {m: 64, n: 64, k: 16, vector: 1}
---
name: conv_amd_fused
targets: [amd]
specializations: [default]
repack: true
tiles:
  - {m: 128, n: 64, k: 32, index_bits: 32}
---
name: conv_nvidia_fused
targets: [nvidia, not sm_90a]
specializations: [default]
repack: true
tiles:
  - {m: 128, n: 64, k: 64, stages: 3, index_bits: 32}
---
# These run the kernels of the GEMM specs.
name: conv_gpu_fused_1x1
targets: [amd, nvidia, not sm_90a]
specializations: [filter1x1_stride1_pad0]
tiles:
  - {m: 128, n: 128, k: 32}
  - {m: 64, n: 64, k: 64}
