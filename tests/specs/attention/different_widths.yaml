doc: Attention whose values are not as wide as its keys.
use: [softmax]
inputs:
  q: float[B, H, T, D]
  k: float[B, H, S, D]
  v: float[B, H, S, E]
outputs:
  y: float[B, H, T, E]
forward: |
  s[b, h, i, j] = sum(q[b, h, i, d] * k[b, h, j, d] for d in D) / sqrt(D)
  p = softmax(s)
  y[b, h, i, e] = sum(p[b, h, i, j] * v[b, h, j, e] for j in S)
backward: [q, k, v]
tests:
  small: {B: 1, H: 2, T: 37, S: 45, D: 24, E: 16}
  tiles: {B: 2, H: 2, T: 200, S: 300, D: 96, E: 256, dtype: bfloat16}
