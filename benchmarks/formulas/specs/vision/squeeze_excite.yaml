doc: Scales the channels by a small network of their means.
inputs:
  x: float[N, C, H, W]
  w1: float[R, C]
  w2: float[C, R]
outputs:
  y: float[N, C, H, W]
forward: |
  m[n, c] = mean(x[n, c, h, w] for h in H for w in W)
  z[n, r] = silu(sum(m[n, c] * w1[r, c] for c in C))
  g[n, c] = sigmoid(sum(z[n, r] * w2[c, r] for r in R))
  y[n, c, h, w] = x[n, c, h, w] * g[n, c]
backward: [x, w1, w2]
tests:
  tiny: {N: 2, C: 4, H: 3, W: 2, R: 2}
workloads:
  model: {N: 128, C: 240, H: 28, W: 28, R: 10, dtype: bfloat16}
