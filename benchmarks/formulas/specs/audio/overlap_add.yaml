doc: Adds windowed frames into one signal.
inputs:
  frames: float[N, T, K]
  window: float[K]
params:
  hop: int
outputs:
  y: float[N, (T - 1) * hop + K]
forward: |
  y[n, s] = 0
  for n in N:
      for t in T:
          for k in K:
              y[n, t * hop + k] += frames[n, t, k] * window[k]
backward: [frames]
tests:
  tiny: {N: 2, T: 3, K: 5, hop: 2}
workloads:
  model: {N: 32, T: 800, K: 1024, hop: 256, dtype: float32}
