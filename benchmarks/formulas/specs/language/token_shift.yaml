doc: RWKV's mixes of each token with the one before it.
inputs:
  x: float[B, T, D]
  mix: float[M, D]
outputs:
  y: float[M, B, T, D]
forward: |
  y[m, b, t, d] = x[b, t, d] + mix[m, d] * (pad(x, 0)[b, t - 1, d] - x[b, t, d])
backward: [x, mix]
draw:
  mix: uniform(0, 1)
tests:
  tiny: {B: 2, T: 4, D: 3, M: 2}
workloads:
  model: {B: 4, T: 2048, D: 2560, M: 6, dtype: bfloat16}
