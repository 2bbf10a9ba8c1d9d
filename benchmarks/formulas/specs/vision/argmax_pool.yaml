doc: Max pooling that finds the best place, and then reads it.
inputs:
  x: float[N, C, 2 * H, 2 * W]
outputs:
  y: float[N, C, H, W]
forward: |
  best[n, c, h: H, w: W] = argmax(x[n, c, 2 * h + k // 2, 2 * w + k % 2] for k in 4)
  y[n, c, h, w] = pad(x, 0)[n, c, 2 * h + best[n, c, h, w] // 2, 2 * w + best[n, c, h, w] % 2]
backward: [x]
tests:
  tiny: {N: 2, C: 2, H: 2, W: 3}
workloads:
  model: {N: 64, C: 64, H: 56, W: 56, dtype: bfloat16}
