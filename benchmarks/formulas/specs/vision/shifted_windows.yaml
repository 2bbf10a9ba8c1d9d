doc: Rolls a map and cuts it into windows of 7 by 7.
inputs:
  x: float[N, H, W, C]
outputs:
  y: float[N, H // 7, W // 7, 7, 7, C]
forward: |
  y[n, a, b, i, j, c] = x[n, (7 * a + i + 3) % H, (7 * b + j + 3) % W, c]
backward: [x]
tests:
  tiny: {N: 1, H: 14, W: 7, C: 2}
workloads:
  model: {N: 128, H: 56, W: 56, C: 96, dtype: bfloat16}
