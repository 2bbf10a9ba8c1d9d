doc: A depthwise convolution that keeps the size.
inputs:
  x: float[N, C, H, W]
  k: float[C, K, K]
outputs:
  y: float[N, C, H, W]
forward: |
  y[n, c, h, w] = sum(pad(x, 0)[n, c, h + i - K // 2, w + j - K // 2] * k[c, i, j] for i in K for j in K)
backward: [x, k]
tests:
  tiny: {N: 2, C: 2, H: 4, W: 5, K: 3}
workloads:
  model: {N: 64, C: 192, H: 28, W: 28, K: 7, dtype: bfloat16}
