doc: Each query sees itself and the keys just before it.
inputs:
  q: float[B, H, T, D]
  k: float[B, H, T, D]
  v: float[B, H, T, D]
params:
  window: int = 8
require: [window >= 1]
outputs:
  y: float[B, H, T, D]
forward: |
  s[b, h, i, j] = sum(q[b, h, i, d] * k[b, h, j, d] for d in D) / sqrt(D)
  z[b, h, i] = logsumexp(s[b, h, i, j] for j in T if i - window < j <= i)
  y[b, h, i, d] = sum(exp(s[b, h, i, j] - z[b, h, i]) * v[b, h, j, d] for j in T if i - window < j <= i)
backward: [q, k, v]
tests:
  small: {B: 1, H: 2, T: 45, D: 24, window: 9}
  tiles: {B: 2, H: 2, T: 300, D: 64, window: 70, dtype: float16}
