doc: The correlation of two views at 48 disparities.
inputs:
  left: float[N, C, H, W]
  right: float[N, C, H, W]
outputs:
  y: float[N, 48, H, W]
forward: |
  y[n, d, h, w] = mean(left[n, c, h, w] * pad(right, 0)[n, c, h, w - d] for c in C)
backward: [left, right]
tests:
  tiny: {N: 1, C: 2, H: 2, W: 5}
workloads:
  model: {N: 4, C: 64, H: 96, W: 192, dtype: bfloat16}
