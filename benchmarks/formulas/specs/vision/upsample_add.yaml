doc: Doubles a coarse map and adds a fine one.
inputs:
  coarse: float[N, C, H, W]
  fine: float[N, C, 2 * H, 2 * W]
outputs:
  y: float[N, C, 2 * H, 2 * W]
forward: |
  y[n, c, h, w] = coarse[n, c, h // 2, w // 2] + fine[n, c, h, w]
backward: [coarse, fine]
tests:
  tiny: {N: 2, C: 2, H: 2, W: 3}
workloads:
  model: {N: 16, C: 256, H: 50, W: 68, dtype: bfloat16}
