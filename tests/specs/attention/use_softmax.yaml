doc: Attention that calls the shipped softmax.
use: [softmax]
inputs:
  q: float[B, H, T, D]
  k: float[B, H, S, D]
  v: float[B, H, S, D]
outputs:
  y: float[B, H, T, D]
forward: |
  s[b, h, i, j] = sum(q[b, h, i, d] * k[b, h, j, d] for d in D) / sqrt(D)
  p = softmax(s)
  y[b, h, i, d] = sum(p[b, h, i, j] * v[b, h, j, d] for j in S)
backward: [q, k, v]
tests:
  small: {B: 1, H: 2, T: 37, S: 45, D: 16}
  tiles: {B: 2, H: 2, T: 200, S: 300, D: 64, dtype: float16}
