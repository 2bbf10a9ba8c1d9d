doc: A projection, a residual and a layer norm.
inputs:
  x: float[T, K]
  w: float[N, K]
  skip: float[T, N]
  gain: float[N]
outputs:
  y: float[T, N]
forward: |
  z[t, n] = skip[t, n] + sum(x[t, k] * w[n, k] for k in K)
  m[t] = mean(z[t, n] for n in N)
  v[t] = mean((z[t, n] - m[t]) ** 2 for n in N)
  y[t, n] = (z[t, n] - m[t]) * rsqrt(v[t] + 1e-5) * gain[n]
backward: [x, w, skip, gain]
tests:
  tiny: {T: 3, K: 4, N: 5}
workloads:
  model: {T: 16384, K: 3072, N: 768, dtype: bfloat16}
