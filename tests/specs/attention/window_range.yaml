doc: A window on both sides of the query, as a range.
inputs:
  q: float[B, H, T, D]
  k: float[B, H, T, D]
  v: float[B, H, T, D]
params:
  radius: int = 4
require: [radius >= 0]
outputs:
  y: float[B, H, T, D]
forward: |
  s[b, h, i, j] = sum(q[b, h, i, d] * k[b, h, j, d] for d in D) / sqrt(D)
  z[b, h, i] = logsumexp(s[b, h, i, j] for j in range(max(i - radius, 0), min(i + radius + 1, T)))
  y[b, h, i, d] = sum(exp(s[b, h, i, j] - z[b, h, i]) * v[b, h, j, d] for j in range(max(i - radius, 0), min(i + radius + 1, T)))
backward: [q, k, v]
tests:
  small: {B: 1, H: 2, T: 37, D: 16, radius: 5}
  tiles: {B: 2, H: 2, T: 200, D: 80, radius: 40, dtype: bfloat16}
