doc: A strided convolution over time, then GELU.
inputs:
  x: float[N, C, T]
  w: float[O, C, K]
  bias: float[O]
params:
  stride: int = 2
  padding: int = 1
outputs:
  y: float[N, O, (T + 2 * padding - K) // stride + 1]
forward: |
  y[n, o, t] = gelu(bias[o] + sum(pad(x, 0)[n, c, t * stride + k - padding] * w[o, c, k] for c in C for k in K))
backward: [x, w, bias]
draw:
  w: normal(0, 0.02)
tests:
  tiny: {N: 2, C: 2, T: 7, O: 3, K: 3}
workloads:
  model: {N: 16, C: 768, T: 3000, O: 768, K: 3, dtype: bfloat16}
