doc: A layer norm over the channels, which come first.
inputs:
  x: float[N, C, H, W]
  gain: float[C]
outputs:
  y: float[N, C, H, W]
forward: |
  m[n, h, w] = mean(x[n, c, h, w] for c in C)
  v[n, h, w] = mean((x[n, c, h, w] - m[n, h, w]) ** 2 for c in C)
  y[n, c, h, w] = (x[n, c, h, w] - m[n, h, w]) * rsqrt(v[n, h, w] + 1e-6) * gain[c]
backward: [x, gain]
tests:
  tiny: {N: 2, C: 5, H: 3, W: 2}
workloads:
  model: {N: 64, C: 192, H: 56, W: 56, dtype: bfloat16}
