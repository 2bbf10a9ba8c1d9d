doc: A softmax over the channels of each pixel.
inputs:
  x: float[N, C, H, W]
outputs:
  y: float[N, C, H, W]
forward: |
  top[n, h, w] = max(x[n, c, h, w] for c in C)
  e[n, c, h, w] = exp(x[n, c, h, w] - top[n, h, w])
  y[n, c, h, w] = e[n, c, h, w] / sum(e[n, k, h, w] for k in C)
backward: [x]
tests:
  tiny: {N: 2, C: 3, H: 2, W: 3}
workloads:
  model: {N: 16, C: 150, H: 128, W: 128, dtype: bfloat16}
