doc: Causal attention with ALiBi, a penalty that grows with the distance at each head's own slope.
inputs:
  q: float[B, H, T, D]
  k: float[B, H, T, D]
  v: float[B, H, T, D]
outputs:
  y: float[B, H, T, D]
forward: |
  slope[h: H] = 2 ** (-8 * (h + 1) / H)
  s[b, h, i, j] = sum(q[b, h, i, d] * k[b, h, j, d] for d in D) / sqrt(D) - slope[h] * (i - j)
  z[b, h, i] = logsumexp(s[b, h, i, j] for j in T if j <= i)
  y[b, h, i, d] = sum(exp(s[b, h, i, j] - z[b, h, i]) * v[b, h, j, d] for j in T if j <= i)
backward: [q, k, v]
tests:
  small: {B: 1, H: 2, T: 37, D: 24}
  tiles: {B: 2, H: 2, T: 200, D: 64, dtype: float16}
