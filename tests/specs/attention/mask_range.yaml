doc: Causal attention whose sums stop at the query.
inputs:
  q: float[B, H, T, D]
  k: float[B, H, T, D]
  v: float[B, H, T, D]
outputs:
  y: float[B, H, T, D]
forward: |
  s[b, h, i, j] = sum(q[b, h, i, d] * k[b, h, j, d] for d in D) / sqrt(D)
  z[b, h, i] = logsumexp(s[b, h, i, j] for j in range(0, i + 1))
  y[b, h, i, d] = sum(exp(s[b, h, i, j] - z[b, h, i]) * v[b, h, j, d] for j in range(0, i + 1))
backward: [q, k, v]
tests:
  small: {B: 1, H: 2, T: 37, D: 16}
  tiles: {B: 2, H: 2, T: 200, D: 64, dtype: bfloat16}
