# f32 tiles that may beat the shipped ones by a little, for `tilewright tune FILE --search`. Only timing can tell.
defaults:
  version: 1
  op: gemm
  kernel: block_mma
  targets: [amd, nvidia]
  dtypes: [f32]
  layouts: [rrr, rcr, crr]
  specializations: [mnk_padding]
---
# Other counts of rows, for less padding or a fuller last round of tiles.
name: f32_rows
tiles:
  - {m: [32, 48, 64, 96, 128], n: [64, 128], k: [16, 32]}
---
# 128 sums for a thread, which then reads less shared memory for each product.
name: f32_large
targets: [nvidia]
tiles:
  - {m: 128, n: 128, k: [8, 16], threads: 128, vector: [1, 4]}
  - {m: 256, n: 128, k: [8, 16], threads: 256, vector: [1, 4]}
