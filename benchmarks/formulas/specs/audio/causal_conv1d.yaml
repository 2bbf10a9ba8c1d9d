doc: A short, causal, depthwise convolution, then SiLU.
inputs:
  x: float[N, C, T]
  w: float[C, K]
  bias: float[C]
outputs:
  y: float[N, C, T]
forward: |
  y[n, c, t] = silu(bias[c] + sum(pad(x, 0)[n, c, t + k - K + 1] * w[c, k] for k in K))
backward: [x, w, bias]
tests:
  tiny: {N: 2, C: 3, T: 6, K: 3}
workloads:
  model: {N: 8, C: 2048, T: 2048, K: 4, dtype: bfloat16}
