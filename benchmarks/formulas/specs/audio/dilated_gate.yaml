doc: A gated, dilated, causal convolution.
inputs:
  x: float[N, C, T]
  f: float[O, C, K]
  g: float[O, C, K]
params:
  dilation: int = 8
outputs:
  y: float[N, O, T]
forward: |
  a[n, o, t: T] = sum(pad(x, 0)[n, c, t - (K - 1 - k) * dilation] * f[o, c, k] for c in C for k in K)
  b[n, o, t: T] = sum(pad(x, 0)[n, c, t - (K - 1 - k) * dilation] * g[o, c, k] for c in C for k in K)
  y[n, o, t] = tanh(a[n, o, t]) * sigmoid(b[n, o, t])
backward: [x, f, g]
draw:
  f: normal(0, 0.06)
  g: normal(0, 0.06)
tests:
  tiny: {N: 2, C: 2, T: 11, O: 3, K: 2}
workloads:
  model: {N: 8, C: 128, T: 16000, O: 128, K: 2, dtype: bfloat16}
