# Dense products with few rows, or few columns.
defaults:
  version: 1
  op: gemm
  kernel: few_rows
  targets: [amd, nvidia]
  dtypes: [f32]
  specializations: [mnk_padding]
---
name: few_rows_f32_linear
layouts: [rcr]
tiles:
  - {m: 4, n: 8, k: 512}
  - {m: [8, 16], n: 16, k: 256}
---
name: few_rows_f32_row_major
layouts: [rrr]
tiles:
  - {m: 4, n: 32, k: 256}
  - {m: [8, 16], n: 32, k: 128}
---
name: few_rows_unaligned_linear
dtypes: [f32, f16, bf16]
layouts: [rcr]
tiles:
  - {m: 8, n: 8, k: 512, vector: 1, only_unaligned: true}
---
name: few_rows_unaligned_row_major
dtypes: [f32, f16, bf16]
layouts: [rrr]
tiles:
  - {m: 8, n: 64, k: 64, vector: 1, only_unaligned: true}
---
# On NVIDIA, the other families' asynchronous copies already keep memory busy.
name: few_rows_16bit_linear
targets: [amd]
dtypes: [f16, bf16]
layouts: [rcr]
tiles:
  - {m: 16, n: 32, k: 256}
---
name: few_rows_16bit_row_major
targets: [amd, not gfx906]  # which would spill
dtypes: [f16, bf16]
layouts: [rrr]
tiles:
  - {m: 16, n: 64, k: 256, vector: 4}
---
name: few_rows_small_linear
targets: [sm_90a]
dtypes: [f16, bf16]
layouts: [rcr]
tiles:
  - {m: 16, n: 32, k: 128, threads: 128, small: true}
  - {m: 8, n: 16, k: 256, small: true}
  - {m: 8, n: 16, k: 512, threads: 512, small: true}
---
name: few_rows_small_row_major
targets: [sm_90a]
dtypes: [f16, bf16]
layouts: [rrr]
tiles:
  - {m: 16, n: 32, k: 128, threads: 128, vector: 4, small: true}
  - {m: 8, n: 16, k: 256, vector: 2, small: true}
  - {m: 8, n: 32, k: 256, vector: 4, small: true}
  - {m: 8, n: 16, k: 512, threads: 512, vector: 2, small: true}
