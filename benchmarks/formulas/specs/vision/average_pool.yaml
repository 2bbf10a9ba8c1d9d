doc: Average pooling over 3 by 3, with stride 2.
inputs:
  x: float[N, C, H, W]
outputs:
  y: float[N, C, (H + 1) // 2, (W + 1) // 2]
forward: |
  y[n, c, h, w] = mean(pad(x, 0)[n, c, 2 * h + i - 1, 2 * w + j - 1] for i in 3 for j in 3)
backward: [x]
tests:
  tiny: {N: 2, C: 2, H: 5, W: 4}
workloads:
  model: {N: 64, C: 192, H: 71, W: 71, dtype: bfloat16}
