doc: One long causal filter on every clip.
inputs:
  x: float[N, T]
  taps: float[K]
outputs:
  y: float[N, T]
forward: |
  y[n, t] = sum(taps[k] * pad(x, 0)[n, t - k] for k in K)
backward: [x, taps]
tests:
  tiny: {N: 2, T: 7, K: 3}
workloads:
  model: {N: 64, T: 48000, K: 127, dtype: float32}
