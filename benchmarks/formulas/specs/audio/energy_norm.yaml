doc: PCEN, which divides each band by a power of its moving average and then takes a root.
inputs:
  x: float[B, C, T]
  rate: float[C]
  alpha: float[C]
  delta: float[C]
  root: float[C]
outputs:
  y: float[B, C, T]
forward: |
  for t in T:
      smooth[b, c, t] = (1 - rate[c]) * smooth[b, c, t - 1] + rate[c] * x[b, c, t] if t > 0 else x[b, c, t]
  y[b, c, t] = (x[b, c, t] / (smooth[b, c, t] + 1e-6) ** alpha[c] + delta[c]) ** root[c] - delta[c] ** root[c]
backward: [x, rate, alpha, delta, root]
draw:
  x: uniform(0.1, 2)
  rate: uniform(0.02, 0.1)
  alpha: uniform(0.8, 0.98)
  delta: uniform(1.5, 2.5)
  root: uniform(0.4, 0.6)
tests:
  tiny: {B: 2, C: 3, T: 7}
workloads:
  model: {B: 256, C: 64, T: 1001, dtype: float32}
