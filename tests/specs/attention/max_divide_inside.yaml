doc: Attention that subtracts the row's maximum, and divides each weight by the total.
inputs:
  q: float[B, H, T, D]
  k: float[B, H, S, D]
  v: float[B, H, S, D]
outputs:
  y: float[B, H, T, D]
forward: |
  s[b, h, i, j] = sum(q[b, h, i, d] * k[b, h, j, d] for d in D) / sqrt(D)
  m[b, h, i] = max(s[b, h, i, j] for j in S)
  e[b, h, i, j] = exp(s[b, h, i, j] - m[b, h, i])
  total[b, h, i] = sum(e[b, h, i, j] for j in S)
  p[b, h, i, j] = e[b, h, i, j] / total[b, h, i]
  y[b, h, i, d] = sum(p[b, h, i, j] * v[b, h, j, d] for j in S)
backward: [q, k, v]
tests:
  small: {B: 1, H: 2, T: 37, S: 45, D: 16}
  tiles: {B: 2, H: 2, T: 200, S: 300, D: 128, dtype: bfloat16}
