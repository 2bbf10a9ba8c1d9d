doc: Attention as the flash paper writes it, with a detached maximum and one division at the end.
inputs:
  q: float[B, H, T, D]
  k: float[B, H, S, D]
  v: float[B, H, S, D]
params:
  scale: float = 0.125
outputs:
  y: float[B, H, T, D]
forward: |
  s[b, h, i, j] = scale * sum(q[b, h, i, d] * k[b, h, j, d] for d in D)
  m[b, h, i] = detach(max(s[b, h, i, j] for j in S))
  p[b, h, i, j] = exp(s[b, h, i, j] - m[b, h, i])
  l[b, h, i] = sum(p[b, h, i, j] for j in S)
  acc[b, h, i, d] = sum(p[b, h, i, j] * v[b, h, j, d] for j in S)
  y[b, h, i, d] = acc[b, h, i, d] / l[b, h, i]
backward: [q, k, v]
tests:
  small: {B: 1, H: 2, T: 37, S: 45, D: 24}
  tiles: {B: 2, H: 2, T: 200, S: 300, D: 96, dtype: bfloat16}
