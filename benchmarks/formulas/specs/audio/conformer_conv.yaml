doc: A long depthwise convolution, with the channels last.
inputs:
  x: float[N, T, C]
  w: float[C, K]
outputs:
  y: float[N, T, C]
forward: |
  y[n, t, c] = sum(pad(x, 0)[n, t + k - K // 2, c] * w[c, k] for k in K)
backward: [x, w]
tests:
  tiny: {N: 2, T: 6, C: 2, K: 3}
workloads:
  model: {N: 32, T: 1000, C: 512, K: 31, dtype: bfloat16}
