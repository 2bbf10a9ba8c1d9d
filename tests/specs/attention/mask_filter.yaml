doc: Causal attention with a filter on each sum.
inputs:
  q: float[B, H, T, D]
  k: float[B, H, T, D]
  v: float[B, H, T, D]
outputs:
  y: float[B, H, T, D]
forward: |
  s[b, h, i, j] = sum(q[b, h, i, d] * k[b, h, j, d] for d in D) / sqrt(D)
  m[b, h, i] = max(s[b, h, i, j] for j in T if j <= i)
  total[b, h, i] = sum(exp(s[b, h, i, j] - m[b, h, i]) for j in T if j <= i)
  y[b, h, i, d] = sum(exp(s[b, h, i, j] - m[b, h, i]) * v[b, h, j, d] for j in T if j <= i) / total[b, h, i]
backward: [q, k, v]
tests:
  small: {B: 1, H: 2, T: 37, D: 24}
  tiles: {B: 2, H: 2, T: 200, D: 128, dtype: float16}
