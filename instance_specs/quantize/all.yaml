# A GPU keeps the fp8 format that it multiplies, and a CPU both.
version: 1
name: quantize
op: quantize
kernel: block_cast
targets: [all]
dtypes:
  - {in: f32, out: f8e4m3}
  - {in: f16, out: f8e4m3}
  - {in: bf16, out: f8e4m3}
  - {in: f32, out: f8e4m3fnuz}
  - {in: f16, out: f8e4m3fnuz}
  - {in: bf16, out: f8e4m3fnuz}
tiles:
  - {}
