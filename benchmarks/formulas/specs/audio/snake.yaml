doc: The periodic activation of a vocoder.
inputs:
  x: float[N, C, T]
  alpha: float[C]
outputs:
  y: float[N, C, T]
forward: |
  y[n, c, t] = x[n, c, t] + sin(alpha[c] * x[n, c, t]) ** 2 / alpha[c]
backward: [x, alpha]
draw:
  alpha: uniform(0.5, 2)
tests:
  tiny: {N: 2, C: 3, T: 4}
workloads:
  model: {N: 16, C: 256, T: 8192, dtype: bfloat16}
