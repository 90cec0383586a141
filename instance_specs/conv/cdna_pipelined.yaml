# Large convolutions on CDNA, with the pipelined main loop. The tiles are chosen by their registers and LDS, not by
# measurement. A step is 64 channels, or for backward-weight 64 images; other counts are padded.
defaults:
  version: 1
  op: conv
  kernel: block_mma
  targets: [gfx90a, gfx942]
  dtypes: [f16, bf16]
  layouts: [nhwc]
  specializations: [default]
  directions: [forward, backward_data, backward_weight]
  repack: true
---
name: conv_interleaved
tiles:
  - {m: 256, n: 128, k: 64, pipeline: interleaved}
  - {m: 128, n: 128, k: 64, pipeline: interleaved}
---
name: conv_interleaved_few_filters
directions: [forward]
tiles:
  - {m: 256, n: 64, k: 64, pipeline: interleaved}
---
name: conv_direct
targets: [gfx950]
tiles:
  - {m: 256, n: 128, k: 64, pipeline: direct}
  - {m: 128, n: 128, k: 64, pipeline: direct}
---
name: conv_direct_few_filters
targets: [gfx950]
directions: [forward]
tiles:
  - {m: 256, n: 64, k: 64, pipeline: direct}
---
# These two run the kernels of the GEMM specs.
name: conv_interleaved_1x1
specializations: [filter1x1_stride1_pad0]
repack: false
tiles:
  - {m: 256, n: 128, k: 64, pipeline: interleaved}
---
name: conv_direct_1x1
targets: [gfx950]
specializations: [filter1x1_stride1_pad0]
repack: false
tiles:
  - {m: 256, n: 128, k: 64, pipeline: direct}
