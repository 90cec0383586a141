defaults:
  version: 1
  op: conv
  kernel: direct3x3
  dtypes: [f32]
  layouts: [nchw]
  directions: [forward, backward_data]
---
# The untuned defaults.
name: conv_direct3x3
targets: [amd, nvidia]
tiles:
  - {filters_per_wave: [1, 2], output_lines_per_wave: 2, limit_wave_count: 0}
---
# This family's best points on an H100. The records in tuning/sm_90a_direct3x3.jsonl name most of them.
name: conv_direct3x3_h100
targets: [sm_90a]
tiles:
  - {filters_per_wave: 8, output_lines_per_wave: [1, 2], columns_per_lane: 4, vector: 4}
  - {filters_per_wave: 4, output_lines_per_wave: 4, columns_per_lane: 4, vector: 4}
  - {filters_per_wave: 8, output_lines_per_wave: 2, columns_per_lane: 2, vector: 2}
  - {filters_per_wave: 7, output_lines_per_wave: 7, columns_per_lane: 2, vector: 2}
