doc: The spectral convergence and the log-magnitude distance of two complex spectrograms.
inputs:
  x: float[B, K, T, 2]
  clean: float[B, K, T, 2]
outputs:
  convergence: float[]
  distance: float[]
forward: |
  u[b, k, t] = sqrt(sum(x[b, k, t, c] ** 2 for c in 2) + 1e-3)
  v[b, k, t] = sqrt(sum(clean[b, k, t, c] ** 2 for c in 2) + 1e-3)
  error = sum((u[b, k, t] - v[b, k, t]) ** 2 for b in B for k in K for t in T)
  convergence = sqrt(error / sum(v[b, k, t] ** 2 for b in B for k in K for t in T))
  distance = mean(abs(log(u[b, k, t]) - log(v[b, k, t])) for b in B for k in K for t in T)
backward: [x]
tests:
  tiny: {B: 2, K: 3, T: 4}
workloads:
  model: {B: 32, K: 513, T: 401, dtype: float32}
