doc: Several heads of queries share each head of keys and values.
use: [softmax]
inputs:
  q: float[B, H, T, D]
  k: float[B, KH, S, D]
  v: float[B, KH, S, D]
require: [H % KH == 0]
sizes:
  group: H // KH
outputs:
  y: float[B, H, T, D]
forward: |
  s[b, h, i, j] = sum(q[b, h, i, d] * k[b, h // group, j, d] for d in D) / sqrt(D)
  p = softmax(s)
  y[b, h, i, d] = sum(p[b, h, i, j] * v[b, h // group, j, d] for j in S)
backward: [q, k, v]
tests:
  small: {B: 1, H: 4, T: 37, S: 45, D: 16, KH: 2}
  tiles: {B: 1, H: 6, T: 200, S: 300, D: 128, KH: 2, dtype: bfloat16}
