doc: Causal attention in a window, with scores capped by tanh.
inputs:
  q: float[B, H, T, D]
  k: float[B, H, T, D]
  v: float[B, H, T, D]
params:
  cap: float = 50
  window: int = 1024
require: [cap > 0, window >= 1]
outputs:
  y: float[B, H, T, D]
forward: |
  s[b, h, i, j] = sum(q[b, h, i, d] * k[b, h, j, d] for d in D) / sqrt(D)
  capped[b, h, i, j] = cap * tanh(s[b, h, i, j] / cap)
  sees[i: T, j: T] = j <= i and i - j < window
  z[b, h, i] = logsumexp(capped[b, h, i, j] for j in T if sees[i, j])
  y[b, h, i, d] = sum(exp(capped[b, h, i, j] - z[b, h, i]) * v[b, h, j, d] for j in T if sees[i, j])
backward: [q, k, v]
tests:
  small: {B: 1, H: 2, T: 37, D: 16, cap: 2, window: 20}
  tiles: {B: 2, H: 2, T: 200, D: 256, cap: 3, window: 130, dtype: float16}
