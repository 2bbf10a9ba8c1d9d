doc: Packed documents. A query sees the earlier tokens that have its document's number.
inputs:
  q: float[B, H, T, D]
  k: float[B, H, T, D]
  v: float[B, H, T, D]
  document: int[B, T]
outputs:
  y: float[B, H, T, D]
forward: |
  s[b, h, i, j] = sum(q[b, h, i, d] * k[b, h, j, d] for d in D) / sqrt(D)
  sees[b, i, j] = document[b, i] == document[b, j] and j <= i
  z[b, h, i] = logsumexp(s[b, h, i, j] for j in T if sees[b, i, j])
  y[b, h, i, d] = sum(exp(s[b, h, i, j] - z[b, h, i]) * v[b, h, j, d] for j in T if sees[b, i, j])
backward: [q, k, v]
draw:
  document: integers(0, 3)
tests:
  small: {B: 1, H: 2, T: 45, D: 16}
  tiles: {B: 2, H: 2, T: 300, D: 128, dtype: float16}
