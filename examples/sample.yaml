# One instance of each family, kept in generated/sample to be read. `make generated` writes it again.
version: 1
op: gemm
kernel: block_mma
targets: [gfx942]
dtypes: [f16]
layouts: [rcr]
tiles:
  - {m: 128, n: 128, k: 32}
---
version: 1
op: gemm
kernel: cpu_packed
targets: [cpu-avx2]
dtypes: [f32]
specializations: [mnk_padding]
tiles:
  - {m: 1024, n: 1024, k: 256}
---
version: 1
op: conv
kernel: direct3x3
targets: [gfx90a]
dtypes: [f32]
tiles:
  - {filters_per_wave: 2, output_lines_per_wave: 2, limit_wave_count: 0}
---
version: 1
op: conv
kernel: depthwise
targets: [sm_80]
dtypes: [f16]
layouts: [nhwc]
tiles:
  - {}
---
version: 1
op: gemm
kernel: hopper
targets: [sm_90a]
dtypes: [bf16]
layouts: [rcr]
specializations: [mnk_padding]
tiles:
  - {m: 128, n: 256, k: 64}
---
version: 1
op: quantize
kernel: block_cast
targets: [sm_90a]
dtypes: [{in: bf16, out: f8e4m3}]
tiles:
  - {}
---
version: 1
op: gemm
kernel: few_rows
targets: [sm_90a]
dtypes: [bf16]
weights: [u4]
specializations: [mnk_padding]
tiles:
  - {m: 8, n: 32, k: 1024, group: 128}
---
version: 1
op: conv
kernel: patch_mma
targets: [gfx942]
dtypes: [f16]
layouts: [nhwc]
tiles:
  - {m: 128, n: 8, k: 8, groups: 4}
