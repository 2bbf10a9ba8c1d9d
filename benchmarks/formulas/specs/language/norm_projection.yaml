doc: An RMS norm and the projection after it.
inputs:
  x: float[B, T, D]
  gain: float[D]
  w: float[N, D]
outputs:
  y: float[B, T, N]
forward: |
  scale[b, t] = rsqrt(mean(x[b, t, d] ** 2 for d in D) + 1e-6)
  y[b, t, n] = sum(x[b, t, d] * scale[b, t] * gain[d] * w[n, d] for d in D)
backward: [x, gain, w]
tests:
  tiny: {B: 2, T: 3, D: 4, N: 5}
workloads:
  model: {B: 4, T: 2048, D: 2048, N: 3072, dtype: bfloat16}
