doc: Attention with a detached maximum, a scale on the queries, and the division inside the sum.
inputs:
  q: float[B, H, T, D]
  k: float[B, H, S, D]
  v: float[B, H, S, D]
outputs:
  y: float[B, H, T, D]
forward: |
  s[b, h, i, j] = sum(q[b, h, i, d] * D ** -0.5 * k[b, h, j, d] for d in D)
  top[b, h, i] = detach(max(s[b, h, i, j] for j in S))
  total[b, h, i] = sum(exp(s[b, h, i, j] - top[b, h, i]) for j in S)
  y[b, h, i, d] = sum(exp(s[b, h, i, j] - top[b, h, i]) / total[b, h, i] * v[b, h, j, d] for j in S)
backward: [q, k, v]
tests:
  small: {B: 1, H: 2, T: 37, S: 45, D: 16}
  tiles: {B: 2, H: 2, T: 200, S: 300, D: 80, dtype: bfloat16}
