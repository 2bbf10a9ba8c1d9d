doc: >-
  A linear layer with 4-bit weights, two to a byte and the low nibble first. Each group of inputs has a scale and a
  zero point.
inputs:
  x: float[*B, K]
  packed: uint8[N, K // 2]
  scale: float[N, K // group]
  zero: float[N, K // group]
params:
  group: int = 128
require:
  - group >= 1
  - K % 2 == 0
  - K % group == 0
outputs:
  y: float[*B, N]
static: [group]
forward: |
  code[n, k: K] = packed[n, k // 2] >> 4 * (k % 2) & 15
  weight[n, k] = (code[n, k] - zero[n, k // group]) * scale[n, k // group]
  y[*b, n] = sum(x[*b, k] * weight[n, k] for k in K)
backward: [x]
draw:
  packed: integers(0, 256)
  scale: uniform(0.005, 0.02)
  zero: choice(6, 7, 8, 9)
tests:
  tiny: {B: [2], K: 8, N: 3, group: 4}
workloads:
  model: {B: [1], K: 4096, N: 14336, group: 128, dtype: bfloat16}
  rows16: {B: [16], K: 4096, N: 14336, dtype: bfloat16}
