doc: Causal attention that fills the later scores with -inf.
use: [softmax]
inputs:
  q: float[B, H, T, D]
  k: float[B, H, T, D]
  v: float[B, H, T, D]
outputs:
  y: float[B, H, T, D]
forward: |
  s[b, h, i, j] = sum(q[b, h, i, d] * k[b, h, j, d] for d in D) / sqrt(D)
  masked[b, h, i, j] = -inf if j > i else s[b, h, i, j]
  p = softmax(masked)
  y[b, h, i, d] = sum(p[b, h, i, j] * v[b, h, j, d] for j in T)
backward: [q, k, v]
tests:
  small: {B: 1, H: 2, T: 45, D: 24}
  tiles: {B: 2, H: 2, T: 300, D: 96, dtype: bfloat16}
