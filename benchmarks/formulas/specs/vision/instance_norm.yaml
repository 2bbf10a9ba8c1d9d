doc: Instance norm with a style's scale and shift.
inputs:
  x: float[N, C, H, W]
  gain: float[N, C]
  bias: float[N, C]
outputs:
  y: float[N, C, H, W]
forward: |
  m[n, c] = mean(x[n, c, h, w] for h in H for w in W)
  v[n, c] = mean((x[n, c, h, w] - m[n, c]) ** 2 for h in H for w in W)
  y[n, c, h, w] = (x[n, c, h, w] - m[n, c]) * rsqrt(v[n, c] + 1e-5) * gain[n, c] + bias[n, c]
backward: [x, gain, bias]
tests:
  tiny: {N: 2, C: 3, H: 3, W: 4}
workloads:
  model: {N: 16, C: 128, H: 128, W: 128, dtype: bfloat16}
