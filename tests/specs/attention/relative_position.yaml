doc: Attention with a learned bias for each distance, up to R either way.
use: [softmax]
inputs:
  q: float[B, H, T, D]
  k: float[B, H, S, D]
  v: float[B, H, S, D]
  table: float[H, W]
require: [W % 2 == 1]
sizes:
  R: W // 2
outputs:
  y: float[B, H, T, D]
forward: |
  s[b, h, i, j] = sum(q[b, h, i, d] * k[b, h, j, d] for d in D) / sqrt(D) + table[h, clamp(j - i, -R, R) + R]
  p = softmax(s)
  y[b, h, i, d] = sum(p[b, h, i, j] * v[b, h, j, d] for j in S)
backward: [q, k, v, table]
tests:
  small: {B: 1, H: 2, T: 37, S: 45, D: 24, W: 17}
  tiles: {B: 2, H: 2, T: 200, S: 300, D: 64, W: 65, dtype: bfloat16}
