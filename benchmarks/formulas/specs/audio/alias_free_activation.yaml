doc: BigVGAN's activation at twice the rate, between low-pass filters that upsample and downsample. Edges repeat.
inputs:
  x: float[B, C, T]
  alpha: float[C]
  beta: float[C]
  taps: float[12]
outputs:
  y: float[B, C, T]
forward: |
  up[b, c, s: 2 * T] = 2 * sum(
      taps[k] * x[b, c, clamp((s + 5 - k) // 2, 0, T - 1)] for k in 12 if (s + 5 - k) % 2 == 0
  )
  bent[b, c, s] = up[b, c, s] + sin(exp(alpha[c]) * up[b, c, s]) ** 2 / (exp(beta[c]) + 1e-9)
  y[b, c, t] = sum(taps[k] * bent[b, c, clamp(2 * t + k - 5, 0, 2 * T - 1)] for k in 12)
backward: [x, alpha, beta]
draw:
  alpha: normal(0, 0.2)
  beta: normal(0, 0.2)
  taps: uniform(0, 0.17)
tests:
  tiny: {B: 2, C: 3, T: 9}
workloads:
  model: {B: 4, C: 192, T: 8192, dtype: float32}
